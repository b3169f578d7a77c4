//! Splits a text at white space, a window of bytes at a time.

use std::ptr::with_exposed_provenance;
use std::slice;

use wide::u8x16;

use super::string::{INLINE, Raw, WINDOW};

/// The words of a string, as [`str::split_ascii_whitespace`] gives them.
pub(crate) struct RawWords {
    /// Owns the bytes that the addresses below lie in. On the heap even if short, for the padding.
    _text: Raw,
    /// The address after the text's last byte.
    limit: usize,
    /// The address of the window that `ends` describes.
    window: usize,
    /// A bit for each separator in the window that has not been passed. The limit is a separator.
    ends: u64,
    /// The address after the last separator passed.
    start: usize,
}

impl RawWords {
    #[inline(always)]
    pub(crate) fn new(text: Raw) -> Self {
        #[inline(never)]
        fn pad(short: Raw) -> Raw {
            Raw::on_heap(short.as_str())
        }
        let text = if text.padded().is_some() { text } else { pad(text) };
        let (bytes, len) = text.padded().expect("it is on the heap");
        let start = bytes.addr();
        let mut words = Self { _text: text, limit: start + len, window: start, ends: 0, start };
        words.scan_window();
        words
    }

    /// Finds the separators in the window: white space before the limit, and the limit itself.
    #[inline(always)]
    fn scan_window(&mut self) {
        // SAFETY: no window starts after the limit, and the buffer covers the one that it is in.
        let spaces = white_space(unsafe { &*with_exposed_provenance(self.window) });
        let left = self.limit - self.window;
        let limit = u64::from(left < WINDOW) << (left % WINDOW);
        self.ends = spaces & limit.wrapping_sub(1) | limit;
    }
}

impl Iterator for RawWords {
    type Item = Raw;

    #[inline(always)]
    fn next(&mut self) -> Option<Raw> {
        loop {
            while self.ends == 0 {
                std::hint::cold_path();
                if self.start > self.limit {
                    return None;
                }
                self.window += WINDOW;
                self.scan_window();
            }
            let end = self.window + self.ends.trailing_zeros() as usize;
            self.ends &= self.ends - 1;
            let start = std::mem::replace(&mut self.start, end + 1);
            let word = with_exposed_provenance::<u8>(start);
            let len = end - start;
            if (1..=INLINE).contains(&len) {
                // SAFETY: the word begins inside the text, so 16 bytes can be read there. It is
                // UTF-8, because it lies between ASCII characters or the text's ends.
                let raw =
                    unsafe { Raw::from_prefix(word.cast::<[u64; 2]>().read_unaligned(), len) };
                return Some(raw);
            }
            std::hint::cold_path();
            if len > 0 {
                // SAFETY: these bytes are inside the text, and UTF-8 for the same reason.
                let word = unsafe { str::from_utf8_unchecked(slice::from_raw_parts(word, len)) };
                return Some(Raw::on_heap(word));
            }
        }
    }
}

#[inline(always)]
fn white_space(window: &[u8; WINDOW]) -> u64 {
    #[inline(always)]
    fn in_lane(window: &[u8; WINDOW], lane: usize) -> u64 {
        let bytes = u8x16::from_array(window.as_chunks().0[lane]);
        let is = |byte| bytes.simd_eq(u8x16::splat(byte));
        // Of 9 to 13, only 11 is not white space.
        let control = bytes - u8x16::splat(9);
        let is_control = control.min(u8x16::splat(4)).simd_eq(control);
        u64::from((is(b' ') | is_control & !is(11)).to_bitmask()) << (16 * lane)
    }
    // Spelt out, because a loop is left rolled once it is inlined into a user's closure.
    in_lane(window, 0) | in_lane(window, 1) | in_lane(window, 2) | in_lane(window, 3)
}

#[test]
fn exactly_the_ascii_white_space_is_found() {
    for byte in 0..=u8::MAX {
        for at in 0..WINDOW {
            let mut window = [b'x'; WINDOW];
            window[at] = byte;
            assert_eq!(white_space(&window), u64::from(byte.is_ascii_whitespace()) << at);
        }
    }
}
