use std::collections::BTreeMap;

use microbeat_dstream::Time;

use crate::broker::Topics;
use crate::client::ClientSettings;

/// Where a job begins that has neither a checkpoint nor offsets in its consumer group.
#[derive(Clone, Debug, Default)]
pub enum StartAt {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record with this timestamp or a later one.
    Time(Time),
    /// At these offsets by topic and partition, even if the group has others. A partition that is
    /// left out begins at its oldest record.
    Offsets(BTreeMap<(String, i32), i64>),
}

/// What the program has asked of a source.
#[derive(Clone)]
pub(crate) struct SourceOptions {
    pub(crate) client: ClientSettings,
    pub(crate) group: String,
    pub(crate) topics: Topics,
    pub(crate) start_at: StartAt,
    pub(crate) skip_lost_offsets: bool,
}
