//! The two layouts of a string.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{ptr, slice};

use crate::data::copy::copy;

/// The most bytes that are stored inline.
pub(super) const INLINE: usize = 15;
/// In the last byte, where an inline string has its length. The sign alone tells the two apart.
const HEAP_TAG: u64 = 0xff << 56;
/// Set beside the length in the last byte of an inline string, and part of `HEAP_TAG`.
const MARK: NonZeroU64 = NonZeroU64::new((0x10_u64 << 56).to_le()).unwrap();
/// Bytes scanned at once: one for each bit of a mask.
pub(super) const WINDOW: usize = 64;
/// Room after the last window, for a 16-byte load that starts inside it.
const PADDING: usize = 16;

/// Valid UTF-8 in two little-endian words.
///
/// Inline: the bytes, zeros, and `MARK` with the length in the last byte. Only strings that are too long for
/// that are on the heap, so equal strings have one layout. Heap: the exposed address of a leaked
/// `Buffer` of `words(len)` words, which clones share, then `HEAP_TAG | len`.
#[repr(C)]
pub(crate) struct Raw {
    low: u64,
    /// Never zero, so that an `Option` of a text, or of a pair with one, takes no more room.
    high: NonZeroU64,
}

impl Raw {
    pub(crate) const EMPTY: Self = Self { low: 0, high: MARK };

    #[inline(always)]
    pub(crate) fn new(text: &str) -> Self {
        let bytes = text.as_bytes();
        let len = bytes.len();
        // Overlapping loads, because a copy of unknown length is a call and stalls the next read.
        let (low, high) = match len {
            0 => (0, 0),
            1..4 => {
                let at = |i: usize| u64::from(bytes[i]) << (8 * i);
                (at(0) | at(len / 2) | at(len - 1), 0)
            }
            4..=8 => {
                let at = |i: usize| u64::from(u32::from_le_bytes(array(bytes, i))) << (8 * i);
                (at(0) | at(len - 4), 0)
            }
            9..=INLINE => {
                let at = |i: usize| u64::from_le_bytes(array(bytes, i));
                (at(0), at(len - 8) >> (8 * (16 - len)))
            }
            _ => return Self::on_heap(text),
        };
        Self { low: low.to_le(), high: MARK | (high | (len as u64) << 56).to_le() }
    }

    /// The first `len` bytes of `bytes`, of which there must be no more than fit inline.
    ///
    /// # Safety
    /// They must be UTF-8.
    #[inline(always)]
    pub(super) unsafe fn from_prefix(bytes: [u64; 2], len: usize) -> Self {
        let Prefix { keep, mark } = &PREFIXES[len];
        Self { low: bytes[0] & keep[0], high: bytes[1] & keep[1] | *mark }
    }

    /// In a buffer even if it is short, which only [`RawWords`](super::RawWords) may ask for.
    #[inline(never)]
    pub(super) fn on_heap(text: &str) -> Self {
        let pooled = POOL.try_with(|pool| pool.borrow_mut().get_mut(text.len() / WINDOW)?.pop());
        let mut buffer = match pooled {
            Ok(Some(buffer)) => buffer,
            _ => vec![0; words(text.len())].into(),
        };
        buffer[0] = 1;
        let start = Box::into_raw(buffer).cast::<u64>();
        // SAFETY: the buffer is ours alone, is initialised, and has room for the text after its count.
        copy(text.as_bytes(), unsafe {
            slice::from_raw_parts_mut(start.add(1).cast(), text.len())
        });
        Self {
            low: start.expose_provenance() as u64,
            high: MARK | (HEAP_TAG | text.len() as u64).to_le(),
        }
    }

    /// The start of a text on the heap, and its length. Whole windows that cover the text and one
    /// byte more can be read from there, and 16 bytes from anywhere in the text.
    #[inline(always)]
    pub(super) fn padded(&self) -> Option<(*const u8, usize)> {
        self.heap().map(|(buffer, len)| (buffer.wrapping_add(1).cast_const().cast(), len))
    }

    /// The start of the buffer, and the length of the text.
    #[inline]
    fn heap(&self) -> Option<(*mut u64, usize)> {
        let high = u64::from_le(self.high.get());
        let start = ptr::with_exposed_provenance_mut(self.low as usize);
        high.cast_signed().is_negative().then_some((start, (high & !HEAP_TAG) as usize))
    }

    /// The whole of an inline string as one number.
    #[inline]
    pub(crate) fn inline(&self) -> Option<u128> {
        self.heap().is_none().then_some(u128::from(self.high.get()) << 64 | u128::from(self.low))
    }

    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        let inline = (u64::from_le(self.high.get()) >> 56) as usize & INLINE;
        let (start, len) = self.padded().unwrap_or((ptr::from_ref(self).cast(), inline));
        // SAFETY: in both layouts `len` bytes of UTF-8 lie at `start`, and `self` owns them.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(start, len)) }
    }
}

impl PartialEq for Raw {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // Not through `as_str`, which would need both in memory rather than in registers.
        let bytes = |text: &Self| {
            // SAFETY: `text` owns `len` bytes at `start`, and outlives the comparison.
            text.padded().map(|(start, len)| unsafe { slice::from_raw_parts(start, len) })
        };
        self.high == other.high
            && (self.low == other.low || self.heap().is_some() && bytes(self) == bytes(other))
    }
}

impl Clone for Raw {
    #[inline]
    fn clone(&self) -> Self {
        if let Some((buffer, _)) = self.heap() {
            // SAFETY: `self` keeps the buffer alive, and its count is only used atomically while shared.
            unsafe { AtomicU64::from_ptr(buffer) }.fetch_add(1, Ordering::Relaxed);
        }
        Self { low: self.low, high: self.high }
    }
}

impl Drop for Raw {
    #[inline]
    fn drop(&mut self) {
        if let Some((buffer, len)) = self.heap() {
            // SAFETY: this is one of the shares that the count stands for, and it is given up once.
            unsafe { release(buffer, len) }
        }
    }
}

/// Gives up a share of a buffer, with the orderings of `Arc`.
///
/// # Safety
/// The caller must own a share of this buffer for a text of `len` bytes, and not use it again.
#[inline(never)]
unsafe fn release(buffer: *mut u64, len: usize) {
    // SAFETY: the caller's share keeps the buffer alive until the count is lowered.
    let count = unsafe { AtomicU64::from_ptr(buffer) };
    if count.load(Ordering::Relaxed) > 1 && count.fetch_sub(1, Ordering::Release) > 1 {
        return;
    }
    fence(Ordering::Acquire);
    // SAFETY: that was the last share of the box that `on_heap` leaked.
    let buffer = unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(buffer, words(len))) };
    let _ = POOL.try_with(|pool| match pool.borrow_mut().get_mut(len / WINDOW) {
        Some(free) if free.len() < POOLED_PER_SIZE => free.push(buffer),
        _ => drop(buffer),
    });
}

/// The first `len` of `bytes`, if they are few, ASCII, and followed by enough to load them at once.
#[inline(always)]
pub(crate) fn short_ascii(bytes: &[u8], len: usize) -> Option<&str> {
    let loaded = bytes.first_chunk::<16>()?;
    let keep = &PREFIXES.get(len)?.keep;
    let kept = |half: usize| u64::from_ne_bytes(array(loaded, 8 * half)) & keep[half];
    let is_ascii = (kept(0) | kept(1)) & u64::from_ne_bytes([0x80; 8]) == 0;
    // SAFETY: ASCII is UTF-8.
    is_ascii.then(|| unsafe { str::from_utf8_unchecked(&loaded[..len]) })
}

/// What makes an inline string of some length out of 16 bytes that begin with it.
#[repr(align(32))]
struct Prefix {
    keep: [u64; 2],
    mark: NonZeroU64,
}

const PREFIXES: [Prefix; INLINE + 1] = {
    let mut prefixes = [const { Prefix { keep: [0; 2], mark: MARK } }; INLINE + 1];
    let mut len = 0;
    while len <= INLINE {
        let keep = (1_u128 << (8 * len)) - 1;
        prefixes[len] = Prefix {
            keep: [(keep as u64).to_le(), ((keep >> 64) as u64).to_le()],
            mark: NonZeroU64::new(MARK.get() | ((len as u64) << 56).to_le()).unwrap(),
        };
        len += 1;
    }
    prefixes
};

#[inline]
fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

/// A buffer holds the count of shares, then the text, then initialised padding.
type Buffer = Box<[u64]>;

const _: () = assert!(align_of::<u64>() == align_of::<AtomicU64>(), "the count must be aligned");

/// The count, whole windows that cover `len` bytes and one more, and the padding.
#[inline]
const fn words(len: usize) -> usize {
    1 + (len / WINDOW * WINDOW + WINDOW + PADDING) / size_of::<u64>()
}

const POOLED_SIZES: usize = 8;
const POOLED_PER_SIZE: usize = 1024;

thread_local! {
    /// Lines come and go by the chunk, which is more than the system allocator keeps at hand.
    static POOL: RefCell<[Vec<Buffer>; POOLED_SIZES]> =
        const { RefCell::new([const { Vec::new() }; POOLED_SIZES]) };
}
