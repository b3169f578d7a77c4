//! Finds all line feeds in a block at once.
//!
//! A search for each line in turn branches on the line's length, which no processor can predict. This
//! makes a bit mask for each window of bytes, and reads it with the same few steps every time.

use wide::u8x16;

const WINDOW_BYTES: usize = 64;
/// Each step writes this many offsets, whether or not the window has that many line feeds. The spare
/// ones are not counted, so the next window writes over them.
const OFFSETS_PER_STEP: usize = 2;

/// Replaces `offsets` with those of the line feeds in `bytes`, whose first byte is at offset `base`.
pub(crate) fn find(bytes: &[u8], base: usize, offsets: &mut Vec<usize>) {
    let (windows, rest) = bytes.as_chunks::<WINDOW_BYTES>();
    let mut found = 0;
    let mut start = base;
    for window in windows {
        if offsets.len() < found + WINDOW_BYTES {
            offsets.resize(2 * found + WINDOW_BYTES, 0);
        }
        let mut mask = line_feed_mask(window);
        let mut free = &mut offsets[found..][..WINDOW_BYTES];
        loop {
            let (step, later) = free.split_at_mut(OFFSETS_PER_STEP);
            for offset in step {
                *offset = start + mask.trailing_zeros() as usize;
                found += usize::from(mask != 0);
                // This clears the lowest bit that is set.
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                break;
            }
            free = later;
        }
        start += WINDOW_BYTES;
    }
    offsets.truncate(found);
    offsets.extend(memchr::memchr_iter(b'\n', rest).map(|at| start + at));
}

/// Bit `n` is set if byte `n` is a line feed.
#[inline(always)]
fn line_feed_mask(window: &[u8; WINDOW_BYTES]) -> u64 {
    let (vectors, _) = window.as_chunks();
    let mut mask = 0;
    for (index, &vector) in vectors.iter().enumerate() {
        let bits = u8x16::from_array(vector).simd_eq(u8x16::splat(b'\n')).to_bitmask();
        mask |= u64::from(bits) << (16 * index);
    }
    mask
}

#[test]
fn lines_of_any_length_are_found() {
    let mut offsets = Vec::new();
    for length in 0..3 * WINDOW_BYTES {
        let bytes = ("x".repeat(length) + "\n").repeat(WINDOW_BYTES + 3) + "unended";
        find(&bytes.as_bytes()[length..], length, &mut offsets);
        assert_eq!(offsets, Vec::from_iter(memchr::memchr_iter(b'\n', bytes.as_bytes())));
    }
}
