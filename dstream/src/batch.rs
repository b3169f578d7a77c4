use microbeat_clock::Time;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// The batch that an output is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Batch {
    /// The batch time, which is never used for another batch.
    pub time: Time,
    /// Whether it is being run again after a crash, so that outputs may have seen it already.
    pub replayed: bool,
    /// Whether input has ended for good, so that nothing is worth waiting for.
    pub last: bool,
}

impl Batch {
    /// An ordinary batch.
    pub fn at(time: Time) -> Self {
        Self { time, ..Self::default() }
    }
}

/// Where a run of records stands in its batch. Sorting runs by this, stably, gives the order of
/// the input, whichever workers they passed through.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(SmallVec<[u64; 4]>);

impl Origin {
    pub(crate) fn new(position: u64) -> Self {
        Self(smallvec![position])
    }

    /// This origin among others that are ordered by `time` first.
    pub(crate) fn at(&self, time: Time) -> Self {
        self.under(time.as_micros().abs_diff(i64::MIN))
    }

    /// This origin among others that are ordered by `rank` first.
    pub(crate) fn under(&self, rank: u64) -> Self {
        Self([rank].into_iter().chain(self.0.iter().copied()).collect())
    }

    /// The origin of one of the pieces that this run is cut into.
    pub(crate) fn piece(&self, index: u64) -> Self {
        Self(self.0.iter().copied().chain([index]).collect())
    }
}
