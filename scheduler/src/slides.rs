use std::collections::{BTreeMap, BTreeSet};

use microbeat_clock::Time;
use microbeat_dstream::StageInfo;

/// The later batch times at which windows, nested ones too, first show the batch at `time`.
pub(crate) fn next_slides(stages: &[StageInfo], time: Time, zero: Time) -> Vec<Time> {
    let mut shown_at = BTreeMap::new();
    for stage in stages {
        let arrives = stage.parents.iter().map(|parent| shown_at[parent]).max().unwrap_or(time);
        shown_at.insert(stage.id, arrives.ceil(stage.slide, zero));
    }
    let later: BTreeSet<_> = shown_at.into_values().filter(|&slide| slide > time).collect();
    later.into_iter().collect()
}
