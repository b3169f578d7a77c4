//! Looks for rotations in other folders than their log's, where logrotate's `olddir` puts them.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::listing::{ListedFile, OldDirs};
use crate::pattern::is_ignored;
use crate::rotation::stamped_from;
use crate::stat::Stat;

/// A search goes this many folders deep, from a log's folder and from the one above it.
const DEPTH: usize = 2;
/// One search looks at no more entries than this.
const MAX_ENTRIES: usize = 200_000;

/// What lies near some logs of one folder and is named like them.
#[derive(Default)]
pub(crate) struct Nearby {
    /// Those in folders that have no log of that name, the nearest first.
    pub(crate) rotations: Vec<ListedFile>,
    /// The logs that have a namesake in another folder, whose rotations those could be too.
    pub(crate) has_namesake: HashSet<PathBuf>,
    /// The logs that have rotations beside them.
    pub(crate) rotated_in_place: HashSet<PathBuf>,
}

/// Looks below `folder` and beside it. What cannot be read is no input, so it is passed over.
pub(crate) fn search(root: &Path, folder: &Path, log_names: &HashSet<&OsStr>) -> Nearby {
    let mut queue = VecDeque::from([(folder.to_owned(), 0)]);
    let own_path = fs::canonicalize(root.join(folder)).unwrap_or_default();
    // The folders beside `/logs` are the whole system.
    if own_path.ancestors().count() > 2 {
        queue.push_back((parent_of(folder), 0));
    }
    let mut nearby = Nearby::default();
    let mut visited = HashSet::default();
    let mut entries_left = MAX_ENTRIES;
    while let Some((place, depth)) = queue.pop_front() {
        let Ok(path) = fs::canonicalize(root.join(&place)) else { continue };
        let Ok(entries) = fs::read_dir(&path) else { continue };
        if !visited.insert(path) {
            continue;
        }
        let is_own = place == folder;
        let mut rotations = Vec::new();
        let mut namesakes = Vec::new();
        for entry in entries.flatten().take(entries_left) {
            entries_left -= 1;
            let name = entry.file_name();
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() || (kind.is_symlink() && is_own) {
                if depth < DEPTH && !is_ignored(&name) {
                    queue.push_back((place.join(name), depth + 1));
                }
            } else if is_own {
                let logs = stamped_from(&name).filter(|log| log_names.contains(&**log));
                nearby.rotated_in_place.extend(logs.map(|log| folder.join(log)));
            } else if log_names.contains(name.as_os_str()) {
                namesakes.push(folder.join(name));
            } else if let Some(log) = stamped_from(&name).find(|log| log_names.contains(&**log))
                && let Ok(metadata) = entry.metadata()
                && metadata.is_file()
            {
                rotations.push(ListedFile {
                    name: place.join(name),
                    stat: Stat::of(&metadata),
                    matches: false,
                    distant_log: Some(folder.join(log)),
                });
            }
        }
        rotations.retain(|it| it.distant_log.as_ref().is_some_and(|log| !namesakes.contains(log)));
        nearby.rotations.extend(rotations);
        nearby.has_namesake.extend(namesakes);
    }
    nearby
}

/// The folder that an open log was moved to under a rotated name, if the system can tell.
pub(crate) fn folder_of_moved(file: &File, log: &Path) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    // It may have been compressed there since.
    let path = Path::new(path.to_str()?.trim_end_matches(" (deleted)"));
    is_named_after(path, log).then(|| folder_of(path).to_owned())
}

/// Recalls the folder of a rotation that is called `name`, unless it lies beside its `log`.
pub(crate) fn recall(olddirs: &mut OldDirs, name: &Path, log: &Path) {
    if folder_of(name) != folder_of(log) && is_named_after(name, log) {
        olddirs.insert(log.into(), folder_of(name).to_owned());
    }
}

fn is_named_after(rotation: &Path, log: &Path) -> bool {
    stamped_from(file_name(rotation)).any(|name| name == file_name(log))
}

pub(crate) fn file_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

pub(crate) fn folder_of(name: &Path) -> &Path {
    name.parent().unwrap_or(Path::new(""))
}

/// Whether `name` is in a folder below `folder`.
pub(crate) fn is_below(name: &Path, folder: &Path) -> bool {
    name.strip_prefix(folder).is_ok_and(|rest| !rest.starts_with(Component::ParentDir))
}

/// A folder below the root keeps the name that a listing gives it.
fn parent_of(folder: &Path) -> PathBuf {
    folder.parent().map_or(Component::ParentDir.as_os_str().into(), Path::to_owned)
}

/// Gives each stranger that has no log beside it the nearest of the `known` logs that it is named
/// after. Its content then decides whether it is a rotation of that.
pub(crate) fn match_with_logs<'a>(
    strangers: &mut [ListedFile],
    known: impl Iterator<Item = &'a Path>,
) {
    let mut logs = HashMap::<OsString, Vec<&Path>>::default();
    for listed in strangers.iter() {
        logs.extend(stamped_from(file_name(&listed.name)).map(|name| (name, Vec::new())));
    }
    if logs.is_empty() {
        return;
    }
    for log in known {
        if let Some(namesakes) = logs.get_mut(file_name(log)) {
            namesakes.push(log);
        }
    }
    for listed in strangers.iter_mut().filter(|listed| listed.distant_log.is_none()) {
        let folder = folder_of(&listed.name);
        let in_common = |log: &Path| log.iter().zip(folder).take_while(|(a, b)| a == b).count();
        let namesakes = stamped_from(file_name(&listed.name)).flat_map(|name| &logs[&name]);
        let nearest = namesakes.max_by_key(|log| (folder_of(log) == folder, in_common(log), **log));
        if let Some(&log) = nearest
            && folder_of(log) != folder
        {
            listed.distant_log = Some(log.to_owned());
        }
    }
}
