//! Goes after the logs that were rotated and have no rotation beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::cursor::CursorState;
use crate::file_id::FileId;
use crate::listing::ListedFile;
use crate::olddir::{self, file_name, folder_of};
use crate::scan::Scan;
use crate::stranger::{Likeness, Stranger};
use crate::tracked::TrackedFile;

/// Says whether a folder was found that the listing has lacked.
pub(crate) fn find_olddirs(scan: &mut Scan<'_>) -> bool {
    let mut has_found_any = false;
    for (folder, ids) in sought_logs(scan) {
        let mut names = HashSet::default();
        for &id in &ids {
            names.insert(file_name(scan.files[id].cursor.name.as_ref()));
        }
        let nearby = olddir::search(&scan.pattern.root, &folder, &names);
        for id in ids {
            let tracked = scan.files.get_mut(id);
            tracked.searches_left = tracked.searches_left.saturating_sub(1);
            let log = &scan.files[id];
            let name = Path::new(&log.cursor.name);
            let is_ambiguous = nearby.ambiguous.contains(name);
            let mut rotations = nearby.rotations.iter();
            let olddir = match rotations.find(|it| is_rotation_of(scan, log, it, is_ambiguous)) {
                Some(rotation) => Some(folder_of(&rotation.name).to_owned()),
                None => log.held.as_ref().and_then(|file| olddir::folder_of_moved(file, name)),
            };
            if let Some(olddir) = olddir
                && !is_same_folder(&scan.pattern.root, &olddir, &folder)
                && scan.olddirs.get(name.as_os_str()) != Some(&olddir)
            {
                let root = &scan.pattern.root;
                let to = root.join(&olddir);
                log::info!("{} is rotated into {}", root.join(name).display(), to.display());
                scan.olddirs.insert(name.into(), olddir);
                has_found_any = true;
            }
        }
    }
    has_found_any
}

/// The logs that may have been rotated to an unknown place, by their folders.
fn sought_logs(scan: &Scan<'_>) -> BTreeMap<PathBuf, Vec<FileId>> {
    let mut by_folder = BTreeMap::<PathBuf, Vec<FileId>>::new();
    for (id, tracked) in scan.files.iter() {
        let cursor = &tracked.cursor;
        let is_sought = if tracked.is_listed() {
            tracked.may_hide_a_truncation() && (tracked.size == 0 || scan.is_after_pause)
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
fn is_rotation_of(
    scan: &Scan<'_>,
    log: &TrackedFile,
    listed: &ListedFile,
    is_ambiguous: bool,
) -> bool {
    let cursor = &log.cursor;
    let name = Path::new(&cursor.name);
    if listed.distant_log.as_deref() != Some(name) {
        return false;
    }
    let is_newer = cursor.first_modified.is_some_and(|time| time < listed.stat.modified);
    let is_below = olddir::is_below(&listed.name, folder_of(name));
    if is_newer && !is_ambiguous && (is_below || cursor.covered == 0) {
        return true;
    }
    if cursor.covered == 0 {
        return listed.stat.inode.stored() == log.inode.stored();
    }
    let Ok(Some(stranger)) = Stranger::open(&scan.pattern.root, listed, scan.framing) else {
        return false;
    };
    match stranger.compare(cursor.fingerprint(), &cursor.head) {
        Ok(Likeness::Continues | Likeness::ContinuesCompressed) => true,
        Ok(Likeness::Shorter) => stranger.has_content() && is_newer,
        Ok(Likeness::Differs) | Err(_) => false,
    }
}

fn is_same_folder(root: &Path, one: &Path, other: &Path) -> bool {
    root.join(one).canonicalize().ok() == root.join(other).canonicalize().ok()
}
