//! Copies of lines and keys. Their lengths vary at random, which a `memcpy` would branch on.

/// Like `to.copy_from_slice(from)`.
#[inline(always)]
pub(crate) fn copy(from: &[u8], to: &mut [u8]) {
    let to = &mut to[..from.len()];
    match from.len() {
        4..16 => in_pieces::<4, 4>(from, to),
        16..32 => in_pieces::<16, 2>(from, to),
        32..=128 => in_pieces::<32, 4>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Like `to.extend_from_slice(from)`.
#[inline(always)]
pub(crate) fn append(from: &[u8], to: &mut Vec<u8>) {
    if let len @ 4..16 = from.len() {
        let at = to.len();
        to.extend_from_slice(&[0; 16]);
        copy(from, &mut to[at..]);
        to.truncate(at + len);
    } else {
        to.extend_from_slice(from);
    }
}

/// The pieces overlap as far as they must.
#[inline(always)]
fn in_pieces<const SIZE: usize, const PIECES: usize>(from: &[u8], to: &mut [u8]) {
    for piece in 0..PIECES {
        let at = (piece * SIZE).min(from.len() - SIZE);
        to[at..at + SIZE].copy_from_slice(&from[at..at + SIZE]);
    }
}

#[test]
fn every_length_arrives_whole() {
    for len in 0..=200 {
        let from = Vec::from_iter(1..=len);
        let mut copied = vec![0; from.len()];
        copy(&from, &mut copied);
        assert_eq!(copied, from);
        let mut appended = vec![0];
        append(&from, &mut appended);
        assert_eq!(appended, Vec::from_iter(0..=len));
    }
}
