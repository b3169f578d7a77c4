//! Writes input files.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;

/// Adds to a file, which it creates if need be.
pub fn append(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

/// One gzip member.
pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A line for each number.
pub fn numbered(range: Range<u32>) -> String {
    range.map(|n| format!("line number {n}\n")).collect()
}

/// Sets a file's modification time.
pub fn set_modified(path: impl AsRef<Path>, time: SystemTime) {
    File::open(path).unwrap().set_modified(time).unwrap();
}
