//! Each format in a file, which is cut by its offsets and not as a stream of bytes.

use microbeat_files::Files;
use microbeat_formats::Format;
use microbeat_formats::encoding_rs::WINDOWS_1252;
use microbeat_rig::{Captured, Rig, assert_says};

use crate::input_dir::{append, drained, numbered};

#[test]
fn text_as_editors_save_it_gives_the_same_lines() {
    // In UTF-16, the third line has the bytes of a line feed, out of step.
    let lines = ["café", "", "\u{a00}\u{100}\u{a05}", "end"];
    let unix = lines.join("\n");
    let windows = format!("\u{feff}{}\r\n", lines.join("\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    for bytes in [
        unix.into_bytes(),
        windows.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(drained("a", &bytes, Format::text()).unwrap(), lines);
    }
    assert_eq!(
        drained("a", b"caf\xe9\r\n", Format::text().encoding(WINDOWS_1252)).unwrap(),
        ["café"]
    );
    let deep_in = [numbered(0..30_000).as_bytes(), b"caf\xe9\n"].concat();
    assert_says(
        drained("a.txt", &deep_in, Format::text()).unwrap_err(),
        &["line 30001 of", "a.txt", "not valid UTF-8", "Format::encoding"],
    );
}

#[test]
fn json_lines_pass_over_blanks_and_name_what_does_not_fit() {
    assert_eq!(drained("a", b"[1]\r\n\n  \n [2] ", Format::<Vec<u8>>::json()).unwrap(), [[1], [2]]);
    assert_says(
        drained("a", b"[1]\n\n[true]\n", Format::<Vec<u8>>::json()).unwrap_err(),
        &["line 3 of", "expected u8 at column 5"],
    );
}

#[test]
fn binary_records_have_one_length() {
    assert_eq!(
        drained("a", b"\xff\xfe\n\0\r\n", Format::fixed_length(3)).unwrap(),
        [b"\xff\xfe\n", b"\0\r\n"]
    );
    assert_says(
        drained("a", b"abcd", Format::fixed_length(3)).unwrap_err(),
        &["record 2 of", "only 1 of its 3 bytes"],
    );
}

#[test]
fn dead_letters_carry_the_bytes_and_the_position() {
    let dir = tempfile::tempdir().unwrap();
    append(dir.path().join("a"), [&b"a\n\xff\n"[..], &vec![b'x'; 1 << 20], b"\nb\n"].concat());
    let mut rig = Rig::new(2);
    let lines = rig.input(Files::new(dir.path(), Format::text().max_line(5000)));
    let good = Captured::of(&lines);
    let bad = lines.bad_records().map(|bad| (bad.position[..6].to_owned(), bad.raw.len()));
    let bad = Captured::of(&bad);
    rig.advance(1).unwrap();
    assert_eq!(good.take_batches(), [["a", "b"]]);
    assert_eq!(bad.take_batches(), [[("line 2".to_owned(), 1), ("line 3".to_owned(), 1024)]]);
}
