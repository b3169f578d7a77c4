//! A writer without `O_APPEND` goes on at its old offset after a truncation, behind a hole of zeros.

use std::fs::File;
use std::io::{self, BufRead};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};

/// How many zeros the first `size` bytes of `file` begin with.
pub(crate) fn hole_length(file: &File, size: u64) -> io::Result<u64> {
    let mut first = [0];
    if file.read_at(&mut first, 0)? == 0 || first != [0] {
        return Ok(0);
    }
    // A copy of such a file may have the zeros written out.
    let mut length = seek(file, SeekFrom::Data(0)).unwrap_or(0);
    let mut bytes = vec![0; 64 << 10];
    while length < size {
        let read = file.read_at(&mut bytes, length)?;
        let zeros = leading_zeros(&bytes[..read]);
        length += zeros as u64;
        if zeros < bytes.len() {
            break;
        }
    }
    Ok(length.min(size))
}

pub(crate) fn skip_zeros(input: &mut impl BufRead) -> io::Result<()> {
    loop {
        match leading_zeros(input.fill_buf()?) {
            0 => return Ok(()),
            zeros => input.consume(zeros),
        }
    }
}

pub(crate) fn leading_zeros(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte == 0).count()
}
