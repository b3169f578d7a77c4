//! Finds all line feeds in a block at once.
//!
//! A search for each line in turn branches on its length, which no processor can predict.

use wide::u8x16;

const WINDOW: usize = 64;
/// A window is taken to hold this many lines. What it does not hold is written over by the next.
const USUAL: usize = 2;

/// Replaces `offsets` with those of the line feeds in `bytes`, whose first is at offset `from`.
pub(crate) fn find(bytes: &[u8], from: usize, offsets: &mut Vec<usize>) {
    let (windows, rest) = bytes.as_chunks::<WINDOW>();
    let mut found = 0;
    for (start, window) in (from..).step_by(WINDOW).zip(windows) {
        if offsets.len() < found + WINDOW {
            offsets.resize(2 * found + WINDOW, 0);
        }
        let (mut feeds, mut free) = (line_feeds(window), &mut offsets[found..][..WINDOW]);
        loop {
            let (next, later) = free.split_at_mut(USUAL);
            for offset in next {
                *offset = start + feeds.trailing_zeros() as usize;
                found += usize::from(feeds != 0);
                feeds &= feeds.wrapping_sub(1);
            }
            if feeds == 0 {
                break;
            }
            free = later;
        }
    }
    offsets.truncate(found);
    offsets.extend(memchr::memchr_iter(b'\n', rest).map(|at| from + bytes.len() - rest.len() + at));
}

#[inline(always)]
fn line_feeds(window: &[u8; WINDOW]) -> u64 {
    window.as_chunks().0.iter().enumerate().fold(0, |mask, (i, &lane)| {
        mask | u64::from(u8x16::from_array(lane).simd_eq(u8x16::splat(b'\n')).to_bitmask())
            << (16 * i)
    })
}

#[test]
fn lines_of_any_length_are_found() {
    let mut offsets = Vec::new();
    for length in 0..3 * WINDOW {
        let bytes = ("x".repeat(length) + "\n").repeat(WINDOW + 3) + "unended";
        find(&bytes.as_bytes()[length..], length, &mut offsets);
        assert_eq!(offsets, Vec::from_iter(memchr::memchr_iter(b'\n', bytes.as_bytes())));
    }
}
