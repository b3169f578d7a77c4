//! Goes after the logs that were rotated and have no rotation beside them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use microbeat_dstream::NoticeKind;

use crate::cursor::CursorState;
use crate::file_id::FileId;
use crate::listing::ListedFile;
use crate::olddir::{self, Nearby, file_name, folder_of};
use crate::scan::Scan;
use crate::stranger::{Likeness, Stranger};
use crate::tracked::TrackedFile;

const ADVICE: &str =
    "Name the folder that it is rotated into with `Files::olddir`, or give \".\" for its own";

#[derive(Default)]
pub(crate) struct Findings {
    /// Whether a folder was found that the listing has lacked.
    pub(crate) has_new_olddir: bool,
    /// The logs whose rotations may or may not have been found, each with its bad record.
    pub(crate) doubts: Vec<(PathBuf, io::Error)>,
}

enum Trace {
    In(PathBuf),
    /// This file is named and dated like a rotation, but nothing shows whose it is.
    Doubtful(PathBuf),
    None,
}

pub(crate) fn find_olddirs(scan: &mut Scan<'_>) -> Findings {
    let root = &scan.pattern.root;
    let mut findings = Findings::default();
    for (folder, ids) in sought_logs(scan) {
        let mut nearby = Nearby::default();
        if scan.pattern.olddir.is_none() {
            let names = ids.iter().map(|&id| file_name(scan.files[id].cursor.name.as_ref()));
            nearby = olddir::search(root, &folder, &HashSet::from_iter(names));
        }
        for id in ids {
            let tracked = scan.files.get_mut(id);
            tracked.searches_left = tracked.searches_left.saturating_sub(1);
            let log = &scan.files[id];
            let name = &log.cursor.name;
            let path = root.join(name);
            match trace(scan, log, &nearby) {
                Trace::In(olddir) if is_same_folder(root, &olddir, &folder) => {}
                Trace::In(olddir) if scan.olddirs.get(name) == Some(&olddir) => {}
                Trace::In(olddir) => {
                    log::info!(
                        "{} is rotated into {}",
                        path.display(),
                        root.join(&olddir).display()
                    );
                    scan.olddirs.insert(name.clone(), olddir);
                    findings.has_new_olddir = true;
                }
                _ if log.searches_left > 0 && !log.is_listed() => {}
                Trace::Doubtful(rotation) => {
                    let rotation = root.join(rotation);
                    let message = format!(
                        "{} may be a rotation of {}, or of another program's log. {ADVICE}",
                        rotation.display(),
                        path.display()
                    );
                    findings.doubts.push((name.into(), io::Error::other(message)));
                }
                Trace::None if log.cursor.has_grown && log.held.is_none() && path.exists() => {
                    let message = format!(
                        "no rotation of {} was found, so what it got just before it began anew is not read. {ADVICE}",
                        path.display()
                    );
                    scan.context.notify(NoticeKind::InputSkipped, message);
                }
                Trace::None => {}
            }
        }
    }
    findings
}

/// The logs that may have been rotated to an unknown place, by their folders.
fn sought_logs(scan: &Scan<'_>) -> BTreeMap<PathBuf, Vec<FileId>> {
    let mut by_folder = BTreeMap::<PathBuf, Vec<FileId>>::new();
    for (id, tracked) in scan.files.iter() {
        let cursor = &tracked.cursor;
        let is_sought = if tracked.is_listed() {
            tracked.may_hide_a_truncation()
                && (tracked.size == 0 || tracked.has_waited_to_write() || scan.is_after_pause)
        } else {
            tracked.searches_left > 0
        };
        if is_sought && cursor.log.is_none() && cursor.state != CursorState::PassedOver {
            by_folder.entry(folder_of(cursor.name.as_ref()).to_owned()).or_default().push(id);
        }
    }
    by_folder
}

/// Another program may have a log of the same name, so a name alone is not enough.
fn trace(scan: &Scan<'_>, log: &TrackedFile, nearby: &Nearby) -> Trace {
    let name = Path::new(&log.cursor.name);
    let folder = folder_of(name);
    if let Some(olddir) = &scan.pattern.olddir {
        return Trace::In(folder.join(olddir));
    }
    let named = nearby.rotations.iter().filter(|it| it.distant_log.as_deref() == Some(name));
    let mut newer = named.clone().filter(|rotation| is_newer(rotation, log));
    let rotation_of = |file| named.clone().find(|rotation| continues(scan, file, rotation));
    if let Some(rotation) = rotation_of(log) {
        return Trace::In(folder_of(&rotation.name).to_owned());
    }
    if let Some(olddir) = log.held.as_ref().and_then(|file| olddir::folder_of_moved(file, name)) {
        return Trace::In(olddir);
    }
    if let Some(rotation) = newer.clone().find(|it| olddir::is_below(&it.name, folder)) {
        return Trace::In(folder_of(&rotation.name).to_owned());
    }
    if let Some(known) = scan.olddirs.get(name.as_os_str()) {
        return Trace::In(known.clone());
    }
    if nearby.rotated_in_place.contains(name) {
        return Trace::In(folder.to_owned());
    }
    // What was read of the log speaks against a file that could as well be a namesake's.
    let is_a_namesakes = nearby.has_namesake.contains(name) && log.cursor.covered > 0;
    let Some(doubtful) = newer.next() else { return Trace::None };
    if is_a_namesakes {
        return Trace::None;
    }
    // Another file that has had the log's name may show whose folder it is.
    for (_, generation) in scan.files.iter() {
        if generation.cursor.name == log.cursor.name
            && !std::ptr::eq(generation, log)
            && let Some(rotation) = rotation_of(generation)
        {
            return Trace::In(folder_of(&rotation.name).to_owned());
        }
    }
    Trace::Doubtful(doubtful.name.clone())
}

fn is_newer(rotation: &ListedFile, log: &TrackedFile) -> bool {
    log.cursor.first_modified.is_some_and(|time| time < rotation.stat.modified)
}

fn continues(scan: &Scan<'_>, log: &TrackedFile, listed: &ListedFile) -> bool {
    let cursor = &log.cursor;
    if cursor.covered == 0 {
        return listed.stat.inode.stored() == log.inode.stored();
    }
    let Ok(Some(stranger)) = Stranger::open(&scan.pattern.root, listed, scan.framing) else {
        return false;
    };
    match stranger.compare(cursor.fingerprint(), &cursor.head) {
        Ok(Likeness::Continues | Likeness::ContinuesCompressed) => true,
        Ok(Likeness::Shorter) => stranger.has_content() && is_newer(listed, log),
        Ok(Likeness::Differs) | Err(_) => false,
    }
}

fn is_same_folder(root: &Path, one: &Path, other: &Path) -> bool {
    root.join(one).canonicalize().ok() == root.join(other).canonicalize().ok()
}
