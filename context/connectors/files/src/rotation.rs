//! The names that rotation gives to a log: `app.log.1`, `app.log-20270102.gz`, `app-2027-01-02.log`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compression::Compression;

const SEPARATORS: &[u8] = b".-_";

/// The names that the file `name` may be a rotated or compressed form of, the longest first.
pub(crate) fn earlier_names(name: &Path) -> Vec<PathBuf> {
    let mut names = Vec::new();
    let mut plain = name.to_owned();
    if Compression::of_name(name).is_some() {
        plain.set_extension("");
        names.push(plain.clone());
    }
    let Some(file_name) = plain.file_name() else { return names };
    for stem in without_stamp(file_name) {
        names.push(plain.with_file_name(stem));
    }
    if let Some(stem) = plain.file_stem()
        && let Some(extension) = plain.extension()
        && !extension.as_bytes().iter().all(u8::is_ascii_digit)
    {
        for stem in without_stamp(stem) {
            names.push(plain.with_file_name(stem).with_added_extension(extension));
            // logrotate's `addextension` makes `app.1.log` of `app`.
            names.push(plain.with_file_name(stem));
        }
    }
    names
}

/// The file names that `name` may be a rotation of. A name that was only compressed is none.
pub(crate) fn stamped_from(name: &OsStr) -> impl Iterator<Item = OsString> + use<> {
    let is_compressed = Compression::of_name(name.as_ref()).is_some();
    earlier_names(name.as_ref()).into_iter().skip(usize::from(is_compressed)).map(OsString::from)
}

/// What is left of `name` without a separator and a number or a date at its end. A date has
/// separators of its own, so there may be several ways to read it.
fn without_stamp(name: &OsStr) -> Vec<&OsStr> {
    let name = name.as_bytes();
    let mut stems = Vec::new();
    if !name.last().is_some_and(|last| last.is_ascii_digit() || *last == b'Z') {
        return stems;
    }
    for index in (1..name.len() - 1).rev() {
        let byte = name[index];
        if SEPARATORS.contains(&byte) {
            if name[index + 1].is_ascii_digit() {
                stems.push(OsStr::from_bytes(&name[..index]));
            }
        } else if !byte.is_ascii_digit() && !b"T:".contains(&byte) {
            break;
        }
    }
    stems
}

#[test]
fn the_usual_rotated_names_lead_back_to_their_log() {
    let leads_back = |name: &str| earlier_names(name.as_ref()).contains(&"in/app.log".into());
    for name in [
        "in/app.log.1",
        "in/app.log.12.gz",
        "in/app.log.zst",
        "in/app.log-20270102.xz",
        "in/app.log.2027-01-02_13",
        "in/app.log.20270102-130501",
        "in/app-2027-01-02T13-05-01.123.log.gz",
        "in/app.3.log",
    ] {
        assert!(leads_back(name), "{name}");
    }
    assert!(earlier_names("app.1.log".as_ref()).contains(&"app".into()));
    for name in ["in/app.log", "in/app.log1", "in/app.log.bak", "in/app2.log", "app.log.1", "in/1"]
    {
        assert!(!leads_back(name), "{name}");
    }
}
