//! Compressed files. The zstd, bzip2 and xz ones were made from `one\ntwo\n` by the usual programs.

use microbeat_files::Files;
use microbeat_formats::Format;
use microbeat_rig::{Captured, Rig, assert_says};

use crate::input_dir::*;

struct Sample {
    extension: &'static str,
    bytes: Vec<u8>,
    /// The index of a byte of the checksum.
    checksum_at: usize,
}

fn samples() -> [Sample; 4] {
    let gz = gzip("one\ntwo\n");
    [
        Sample { extension: "gz", checksum_at: gz.len() - 6, bytes: gz },
        Sample {
            extension: "zst",
            checksum_at: 18,
            bytes: include_bytes!("samples/lines.zst").into(),
        },
        Sample {
            extension: "bz2",
            checksum_at: 11,
            bytes: include_bytes!("samples/lines.bz2").into(),
        },
        Sample {
            extension: "xz",
            checksum_at: 38,
            bytes: include_bytes!("samples/lines.xz").into(),
        },
    ]
}

#[test]
fn all_members_are_read_whatever_the_name_and_the_padding() {
    for Sample { extension, bytes, .. } in samples() {
        let archive = [&bytes[..], &[0; 512], &bytes, &[0; 100]].concat();
        for name in [format!("a.{extension}"), format!("a.{extension}.part")] {
            let lines = drained(&name, &archive, Format::text()).unwrap();
            assert_eq!(lines, ["one", "two", "one", "two"], "{name}");
        }
    }
}

#[test]
fn zstd_metadata_is_passed_over() {
    let archive =
        [b"\x50\x2a\x4d\x18\x03\0\0\0abc", &include_bytes!("samples/lines.zst")[..]].concat();
    assert_eq!(drained("a.zst", &archive, Format::text()).unwrap(), ["one", "two"]);
}

#[test]
fn no_line_of_a_damaged_member_is_output() {
    for Sample { extension, bytes, checksum_at } in samples() {
        let mut flipped = bytes.clone();
        flipped[checksum_at] ^= 1;
        for damaged in [&flipped[..], &bytes[..bytes.len() - 3]] {
            let dir = tempfile::tempdir().unwrap();
            append(dir.path().join(format!("a.{extension}")), [&bytes, damaged].concat());
            let mut rig = Rig::new(2).draining();
            let source = rig.input(Files::new(dir.path(), Format::text()));
            let bad_records = Captured::of(&source.bad_records().map(|bad| format!("{bad:?}")));
            let lines = Captured::of(&source);
            rig.advance(1).unwrap();
            assert_eq!(lines.take_records(), ["one", "two"], "{extension}");
            assert_says(
                bad_records.take_records().concat(),
                &["line 3 of", extension, "damaged or cut short"],
            );
        }
    }
}
