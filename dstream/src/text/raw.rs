//! All of the workspace's `unsafe`: the two layouts of a string, and vector scanning.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr;

/// The most bytes that are stored inline.
const INLINE: usize = 15;
/// In the last byte, where an inline string has its length.
const HEAP_TAG: u64 = 0xff << 56;
/// Bytes scanned at once: one for each bit of a mask.
const WINDOW: usize = 64;
/// Room after the last window, for a 16-byte load that starts inside it.
const PADDING: usize = 16;

/// Valid UTF-8 in two little-endian words.
///
/// Inline: the bytes, zeros, and the length in the last byte. Only strings that are too long for
/// that are on the heap, so equal strings have one layout. Heap: the exposed address of an owned
/// `Box<[u8]>` of `capacity(len)` bytes, then `HEAP_TAG | len`.
#[repr(C)]
pub(super) struct Raw {
    low: u64,
    high: u64,
}

impl Raw {
    pub(super) const EMPTY: Self = Self { low: 0, high: 0 };

    #[inline]
    pub(super) fn new(text: &str) -> Self {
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
        Self { low: low.to_le(), high: (high | (len as u64) << 56).to_le() }
    }

    #[inline]
    fn on_heap(text: &str) -> Self {
        let address = Box::into_raw(padded_copy(text)).cast::<u8>().expose_provenance();
        Self { low: address as u64, high: (HEAP_TAG | text.len() as u64).to_le() }
    }

    #[inline]
    fn heap(&self) -> Option<(*mut u8, usize)> {
        let high = u64::from_le(self.high);
        let address = ptr::with_exposed_provenance_mut(self.low as usize);
        (high >= HEAP_TAG).then_some((address, (high & !HEAP_TAG) as usize))
    }

    /// The whole of an inline string as one number.
    #[inline]
    pub(super) fn inline(&self) -> Option<u128> {
        self.heap().is_none().then_some(u128::from(self.high) << 64 | u128::from(self.low))
    }

    #[inline]
    pub(super) fn as_str(&self) -> &str {
        let inline = (ptr::from_ref(self).cast_mut().cast(), u64::from_le(self.high) >> 56);
        let (start, len) = self.heap().unwrap_or((inline.0, inline.1 as usize));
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
        #[inline(never)]
        fn copy(raw: &Raw) -> Raw {
            Raw::on_heap(raw.as_str())
        }
        if self.heap().is_some() { copy(self) } else { Self { low: self.low, high: self.high } }
    }
}

impl Drop for Raw {
    #[inline]
    fn drop(&mut self) {
        if let Some((start, len)) = self.heap() {
            // SAFETY: this is the box that `on_heap` leaked, and it is taken back only here.
            recycle(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(start, capacity(len))) });
        }
    }
}

#[inline]
fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

/// Whole windows that cover `len` bytes and one more, and the padding.
#[inline]
const fn capacity(len: usize) -> usize {
    len / WINDOW * WINDOW + WINDOW + PADDING
}

const POOLED_SIZES: usize = 8;
const POOLED_PER_SIZE: usize = 1024;

thread_local! {
    /// Lines come and go by the chunk, which is more than the system allocator keeps at hand.
    static POOL: RefCell<[Vec<Box<[u8]>>; POOLED_SIZES]> =
        const { RefCell::new([const { Vec::new() }; POOLED_SIZES]) };
}

/// `text`, followed by initialised bytes of no meaning up to `capacity(text.len())`.
#[inline]
fn padded_copy(text: &str) -> Box<[u8]> {
    #[cold]
    fn allocate(text: &str) -> Box<[u8]> {
        let mut buffer = Vec::with_capacity(capacity(text.len()));
        buffer.extend_from_slice(text.as_bytes());
        buffer.resize(capacity(text.len()), 0);
        buffer.into_boxed_slice()
    }
    match POOL.try_with(|pool| pool.borrow_mut().get_mut(text.len() / WINDOW)?.pop()) {
        Ok(Some(mut buffer)) => {
            buffer[..text.len()].copy_from_slice(text.as_bytes());
            buffer
        }
        _ => allocate(text),
    }
}

#[inline(never)]
fn recycle(buffer: Box<[u8]>) {
    let _ = POOL.try_with(|pool| match pool.borrow_mut().get_mut(buffer.len() / WINDOW - 1) {
        Some(free) if free.len() < POOLED_PER_SIZE => free.push(buffer),
        _ => drop(buffer),
    });
}

/// The words of a [`Text`](super::Text), as [`str::split_ascii_whitespace`] gives them.
pub struct Words {
    /// From `padded_copy`; empty only while dropping.
    buffer: Box<[u8]>,
    len: usize,
    /// Where the window that `ends` describes begins.
    window: usize,
    /// A bit for each separator in the window that has not been passed. The end is a separator.
    ends: u64,
    /// Just after the last separator passed.
    start: usize,
}

impl Words {
    #[inline]
    pub(super) fn new(text: &str) -> Self {
        let buffer = padded_copy(text);
        let ends = separators(&buffer, text.len(), 0);
        Self { buffer, len: text.len(), window: 0, ends, start: 0 }
    }
}

impl Iterator for Words {
    type Item = super::Text;

    #[inline(always)]
    fn next(&mut self) -> Option<super::Text> {
        #[cold]
        fn long_word(word: &str) -> Raw {
            Raw::on_heap(word)
        }
        loop {
            while self.ends == 0 {
                if self.start > self.len {
                    return None;
                }
                self.window += WINDOW;
                self.ends = separators(&self.buffer, self.len, self.window);
            }
            let end = self.window + self.ends.trailing_zeros() as usize;
            self.ends &= self.ends - 1;
            let start = std::mem::replace(&mut self.start, end + 1);
            let raw = match end - start {
                0 => continue,
                len @ ..=INLINE => {
                    // SAFETY: `start < self.len`, and the buffer has `PADDING` bytes past that.
                    let [low, high] = unsafe {
                        self.buffer.as_ptr().add(start).cast::<[u64; 2]>().read_unaligned()
                    };
                    let [keep_low, keep_high] = KEEP[len];
                    let tag = ((len as u64) << 56).to_le();
                    Raw { low: low & keep_low, high: high & keep_high | tag }
                }
                // SAFETY: the range is inside the text, between ASCII bytes or its ends.
                _ => long_word(unsafe { str::from_utf8_unchecked(&self.buffer[start..end]) }),
            };
            return Some(super::Text(raw));
        }
    }
}

impl Drop for Words {
    #[inline]
    fn drop(&mut self) {
        recycle(std::mem::take(&mut self.buffer));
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

/// A bit for each separator in the window at `at`: white space before `len`, and `len` itself.
#[inline(always)]
fn separators(buffer: &[u8], len: usize, at: usize) -> u64 {
    let spaces = white_space(buffer[at..].first_chunk().expect("windows cover the text"));
    let end = if len - at < WINDOW { 1_u64 << (len - at) } else { 0 };
    spaces & end.wrapping_sub(1) | end
}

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

#[test]
fn both_scanners_find_exactly_the_ascii_white_space() {
    for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..WINDOW).map(move |at| (byte, at))) {
        let mut window = [b'x'; WINDOW];
        window[at] = byte;
        let expected = u64::from(byte.is_ascii_whitespace()) << at;
        assert_eq!((white_space(&window), portable_white_space(&window)), (expected, expected));
    }
}
