//! The format of a case. See this crate's `README.md`.

use std::collections::BTreeMap;

use microbeat::Text;
use serde::Deserialize;

pub(crate) type Record = (Text, i64);
pub(crate) type Outputs = BTreeMap<String, Vec<TimedRecords>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) batch_ms: u64,
    pub(crate) start_ms: i64,
    pub(crate) batches: usize,
    pub(crate) inputs: BTreeMap<String, Vec<Vec<Record>>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<String>,
    pub(crate) expected: Option<Outputs>,
    pub(crate) expected_error: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct TimedRecords {
    pub(crate) time_ms: i64,
    pub(crate) records: Vec<Record>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Step {
    pub(crate) id: String,
    pub(crate) op: String,
    pub(crate) of: String,
    pub(crate) with: String,
    #[serde(rename = "fn")]
    pub(crate) function: String,
    pub(crate) inverse: Option<String>,
    pub(crate) filter: Option<String>,
    pub(crate) partitions: usize,
    pub(crate) window_ms: u64,
    pub(crate) slide_ms: Option<u64>,
    pub(crate) timeout_ms: Option<u64>,
    pub(crate) initial: Vec<Record>,
}
