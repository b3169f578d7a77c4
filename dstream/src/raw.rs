//! All of the workspace's `unsafe`: the two layouts of a string, vector scanning, and help for
//! large tables.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use allocator_api2::alloc::{AllocError, Allocator, Global, Layout};

/// The most bytes that are stored inline.
const INLINE: usize = 15;
/// In the last byte, where an inline string has its length.
const HEAP_TAG: u64 = 0xff << 56;
/// Set beside the length in the last byte of an inline string, and part of `HEAP_TAG`.
const MARK: NonZeroU64 = NonZeroU64::new((0x10_u64 << 56).to_le()).unwrap();
/// Bytes scanned at once: one for each bit of a mask.
const WINDOW: usize = 64;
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
            _ => return long_text(text),
        };
        Self { low: low.to_le(), high: MARK | (high | (len as u64) << 56).to_le() }
    }

    #[inline(always)]
    fn on_heap(text: &str) -> Self {
        let pooled = POOL.try_with(|pool| pool.borrow_mut().get_mut(text.len() / WINDOW)?.pop());
        let mut buffer = pooled.ok().flatten().unwrap_or_else(|| vec![0; words(text.len())].into());
        buffer[0] = 1;
        let start = Box::into_raw(buffer).cast::<u64>();
        // SAFETY: the buffer is ours alone, and has room for the text after its count.
        unsafe { start.add(1).cast::<u8>().copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Self {
            low: start.expose_provenance() as u64,
            high: MARK | (HEAP_TAG | text.len() as u64).to_le(),
        }
    }

    /// The start of the buffer, and the length of the text.
    #[inline]
    fn heap(&self) -> Option<(*mut u64, usize)> {
        let high = u64::from_le(self.high.get());
        let start = ptr::with_exposed_provenance_mut(self.low as usize);
        (high >= HEAP_TAG).then_some((start, (high & !HEAP_TAG) as usize))
    }

    /// The whole of an inline string as one number.
    #[inline]
    pub(crate) fn inline(&self) -> Option<u128> {
        self.heap().is_none().then_some(u128::from(self.high.get()) << 64 | u128::from(self.low))
    }

    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        let (start, len) = match self.heap() {
            Some((buffer, len)) => (buffer.wrapping_add(1).cast_const().cast(), len),
            None => (
                ptr::from_ref(self).cast(),
                (u64::from_le(self.high.get()) >> 56) as usize & INLINE,
            ),
        };
        // SAFETY: in both layouts `len` bytes of UTF-8 lie at `start`, and `self` owns them.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(start, len)) }
    }
}

impl PartialEq for Raw {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        #[inline(never)]
        fn same_bytes(a: &Raw, b: &Raw) -> bool {
            a.as_str() == b.as_str()
        }
        self.high == other.high
            && (self.low == other.low || self.heap().is_some() && same_bytes(self, other))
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

#[inline]
fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

/// The count of shares, then the text, then initialised bytes of no meaning.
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

/// The words of a [`Text`](crate::Text), as [`str::split_ascii_whitespace`] gives them.
pub struct Words {
    /// On the heap even if it is short, which `bytes` relies on.
    text: Raw,
    len: usize,
    /// Where the window that `ends` describes begins.
    window: usize,
    /// A bit for each separator in the window that has not been passed. The end is a separator.
    ends: u64,
    /// Just after the last separator passed.
    start: usize,
}

impl Words {
    #[inline(always)]
    pub(crate) fn new(text: Raw) -> Self {
        let text = if text.heap().is_some() { text } else { long_text(text.as_str()) };
        let mut words = Self { len: text.as_str().len(), text, window: 0, ends: 0, start: 0 };
        words.scan_window();
        words
    }

    #[inline(always)]
    fn bytes(&self) -> *const u8 {
        ptr::with_exposed_provenance::<u64>(self.text.low as usize).wrapping_add(1).cast()
    }

    /// Finds the separators in the window: white space before the end, and the end itself.
    #[inline(always)]
    fn scan_window(&mut self) {
        // SAFETY: no window starts after the end, and the buffer covers the one that the end is in.
        let spaces = white_space(unsafe { &*self.bytes().add(self.window).cast() });
        let left = self.len - self.window;
        let end = if left < WINDOW { 1_u64 << left } else { 0 };
        self.ends = spaces & end.wrapping_sub(1) | end;
    }
}

#[inline(never)]
fn long_text(word: &str) -> Raw {
    Raw::on_heap(word)
}

impl Iterator for Words {
    type Item = crate::Text;

    #[inline(always)]
    fn next(&mut self) -> Option<crate::Text> {
        loop {
            while self.ends == 0 {
                if self.start > self.len {
                    return None;
                }
                self.window += WINDOW;
                self.scan_window();
            }
            let end = self.window + self.ends.trailing_zeros() as usize;
            self.ends &= self.ends - 1;
            let start = std::mem::replace(&mut self.start, end + 1);
            let raw = match end - start {
                0 => continue,
                len @ ..=INLINE => {
                    // SAFETY: `start < self.len`, and the buffer has `PADDING` bytes past that.
                    let [low, high] =
                        unsafe { self.bytes().add(start).cast::<[u64; 2]>().read_unaligned() };
                    let [keep_low, keep_high] = KEEP[len];
                    let tag = ((len as u64) << 56).to_le();
                    Raw { low: low & keep_low, high: MARK | (high & keep_high | tag) }
                }
                _ => long_text(&self.text.as_str()[start..end]),
            };
            return Some(crate::Text(raw));
        }
    }
}

/// For each length, the mask that keeps that many leading bytes.
const KEEP: [[u64; 2]; INLINE + 1] = {
    let mut masks = [[0; 2]; INLINE + 1];
    let mut len = 0;
    while len <= INLINE {
        let mask = (1_u128 << (8 * len)) - 1;
        masks[len] = [(mask as u64).to_le(), ((mask >> 64) as u64).to_le()];
        len += 1;
    }
    masks
};

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn white_space(window: &[u8; WINDOW]) -> u64 {
    use std::arch::x86_64::*;
    window.as_chunks::<16>().0.iter().enumerate().fold(0, |mask, (i, lane)| {
        // SAFETY: SSE2 is part of x86-64, and the load covers exactly `lane`.
        let hits = unsafe {
            let bytes = _mm_loadu_si128(lane.as_ptr().cast());
            let is = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
            // 9 to 13 become the five lowest signed values. Of these, 11 is not white space.
            let control =
                _mm_cmplt_epi8(_mm_add_epi8(bytes, _mm_set1_epi8(119)), _mm_set1_epi8(-123));
            _mm_movemask_epi8(_mm_or_si128(is(b' '), _mm_andnot_si128(is(11), control)))
        };
        mask | u64::from(hits as u16) << (16 * i)
    })
}

#[cfg(not(target_arch = "x86_64"))]
use portable_white_space as white_space;

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_white_space(window: &[u8; WINDOW]) -> u64 {
    // The comparison vectorises, and the product gathers the low bits of eight bytes into one.
    let hits = window.map(|byte| u8::from(byte.is_ascii_whitespace()));
    hits.as_chunks::<8>().0.iter().enumerate().fold(0, |mask, (i, lane)| {
        mask | (u64::from_le_bytes(*lane).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * i)
    })
}

/// Asks the processor to bring `address` into its cache, without waiting for it.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch of any address has no effect that a program sees.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The global allocator, but a large block is aligned to huge pages and Linux is asked to use them.
/// Random access to a few megabytes otherwise spends much of its time translating addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct HugePages;

impl HugePages {
    const PAGE: usize = 2 << 20;

    fn widen(layout: Layout) -> Option<Layout> {
        let is_worth_it = cfg!(target_os = "linux") && layout.size() >= Self::PAGE / 4;
        layout.align_to(Self::PAGE).ok().filter(|_| is_worth_it).map(|wide| wide.pad_to_align())
    }
}

// SAFETY: every block comes from `Global` and goes back to it under the same layout, which is at
// least as large and as aligned as the one asked for.
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let Some(wide) = Self::widen(layout) else { return Global.allocate(layout) };
        let block = Global.allocate(wide)?.cast::<u8>();
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and this advice changes no content. A refusal only costs speed.
        let _ = unsafe {
            rustix::mm::madvise(
                block.as_ptr().cast(),
                wide.size(),
                rustix::mm::Advice::LinuxHugepage,
            )
        };
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` reported the size asked for, so this is the layout that it was given.
        unsafe { Global.deallocate(block, Self::widen(layout).unwrap_or(layout)) }
    }
}

#[test]
fn both_scanners_find_exactly_the_ascii_white_space() {
    for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..WINDOW).map(move |at| (byte, at))) {
        let mut window = [b'x'; WINDOW];
        window[at] = byte;
        let expected = u64::from(byte.is_ascii_whitespace()) << at;
        assert_eq!((white_space(&window), portable_white_space(&window)), (expected, expected));
    }
}
