//! Chooses the file to read next, so that a backlog is read in step with event time.
//!
//! No window closes until every waiting file has passed it. So each file is first probed for its
//! time, and then the one that is furthest behind is read.

use std::collections::BTreeMap;

use foldhash::HashMap;
use microbeat_dstream::Time;

use crate::file_id::FileId;
use crate::open_file::OpenFile;
use crate::split::{FILE_SPLIT_BYTES, Portion};
use crate::tracker::descriptor_share;

/// A first probe is tiny, since its records stay in open windows until the rest catches up.
const PROBE_RECORDS: u64 = 4;
/// A probe may give no time, as when a filter drops its records. The next is so many times larger.
const PROBE_GROWTH: u64 = 8;
/// After so many probes a file is read on, in full splits, until it gives a time.
const MAX_PROBES: u32 = 4;
const PROBE_BYTES_PER_RECORD: u64 = 1024;
/// Files that cover the same time get smaller splits, which together have about this size.
const ROUND_BYTES: u64 = 4 << 20;
const MIN_SPLIT_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(crate) struct InStep {
    /// By partition.
    waiting: HashMap<u64, Waiting>,
    order: BTreeMap<Rank, FileId>,
    parked: HashMap<FileId, OpenFile>,
    /// How many of the waiting files are under way.
    under_way: u64,
    arrivals: u64,
}

struct Waiting {
    id: FileId,
    rank: Rank,
    /// Whether it has been read beyond its probes.
    is_under_way: bool,
}

/// The file with the least rank is read next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    progress: Progress,
    arrival: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Unknown { probes: u32 },
    Reached(Time),
}

impl InStep {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Does nothing if the file's partition is waiting already.
    pub(crate) fn add(&mut self, id: FileId) {
        if self.waiting.contains_key(&id.partition()) {
            return;
        }
        self.arrivals += 1;
        let rank = Rank { progress: Progress::Unknown { probes: 0 }, arrival: self.arrivals };
        self.waiting.insert(id.partition(), Waiting { id, rank, is_under_way: false });
        self.order.insert(rank, id);
    }

    pub(crate) fn remove(&mut self, id: FileId) {
        let Some(waiting) = self.get(id) else { return };
        let Waiting { rank, is_under_way, .. } = *waiting;
        self.waiting.remove(&id.partition());
        self.order.remove(&rank);
        self.under_way -= u64::from(is_under_way);
    }

    pub(crate) fn furthest_behind(&self) -> Option<FileId> {
        self.order.values().next().copied()
    }

    /// How much the file's next split may hold.
    pub(crate) fn portion(&self, id: FileId) -> Portion {
        let Some(waiting) = self.get(id) else { return Portion::FULL };
        let full = FILE_SPLIT_BYTES as u64;
        match waiting.rank.progress {
            Progress::Unknown { probes: MAX_PROBES } => Portion::FULL,
            Progress::Unknown { probes } => {
                let records = PROBE_RECORDS * PROBE_GROWTH.pow(probes);
                let max_bytes = full.min(records * PROBE_BYTES_PER_RECORD);
                Portion { max_records: Some(records), max_bytes }
            }
            Progress::Reached(_) => {
                let share = ROUND_BYTES / self.under_way.max(1);
                Portion { max_records: None, max_bytes: share.clamp(MIN_SPLIT_BYTES, full) }
            }
        }
    }

    pub(crate) fn split_cut(&mut self, id: FileId) {
        let Some(waiting) = self.waiting.get_mut(&id.partition()) else { return };
        match waiting.rank.progress {
            Progress::Unknown { probes } => {
                self.advance(
                    id.partition(),
                    Progress::Unknown { probes: MAX_PROBES.min(probes + 1) },
                );
            }
            Progress::Reached(_) if !waiting.is_under_way => {
                waiting.is_under_way = true;
                self.under_way += 1;
            }
            Progress::Reached(_) => {}
        }
    }

    pub(crate) fn reached(&mut self, partition: u64, time: Time) {
        // A split all of whose records were rejected has no time.
        if time > Time::MIN {
            self.advance(partition, Progress::Reached(time));
        }
    }

    /// Gives `file` back if it should be read on. Otherwise it is parked or closed.
    pub(crate) fn keep_or_set_aside(&mut self, file: OpenFile, offset: u64) -> Option<OpenFile> {
        let Some(waiting) = self.get(file.id) else { return Some(file) };
        if self.furthest_behind() == Some(file.id) {
            return Some(file);
        }
        // A file that was only probed may have long to wait, and is cheap to open again.
        if !waiting.is_under_way {
            return None;
        }
        if self.parked.len() < descriptor_share() {
            self.parked.insert(file.id, file);
            return None;
        }
        if file.has_repaid_opening(offset) { None } else { Some(file) }
    }

    pub(crate) fn unpark(&mut self, id: FileId) -> Option<OpenFile> {
        self.parked.remove(&id)
    }

    pub(crate) fn is_parked(&self, id: FileId) -> bool {
        self.parked.contains_key(&id)
    }

    fn get(&self, id: FileId) -> Option<&Waiting> {
        self.waiting.get(&id.partition()).filter(|waiting| waiting.id == id)
    }

    /// Splits are read in any order, so `progress` may be less than what is known.
    fn advance(&mut self, partition: u64, progress: Progress) {
        let Some(waiting) = self.waiting.get_mut(&partition) else { return };
        if progress > waiting.rank.progress {
            self.order.remove(&waiting.rank);
            waiting.rank.progress = progress;
            self.order.insert(waiting.rank, waiting.id);
        }
    }
}
