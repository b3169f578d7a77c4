use microbeat_dstream::{BoxError, Data, Emitter};
use serde::{Deserialize, Serialize, Serializer};

/// A split that carries finished records. Checkpoints hold it as a pair.
#[derive(Deserialize)]
#[serde(from = "(Vec<T>, usize)")]
pub(crate) struct RecordBlock<T> {
    pub(crate) records: Vec<T>,
    /// About how much memory the records take.
    pub(crate) bytes: usize,
}

impl<T> RecordBlock<T> {
    /// Keeps the first `count` records and returns the rest, each with its share of the bytes.
    pub(crate) fn split_off(&mut self, count: usize) -> Self {
        let kept_bytes = self.bytes * count / self.records.len();
        let rest = Self { records: self.records.split_off(count), bytes: self.bytes - kept_bytes };
        self.bytes = kept_bytes;
        rest
    }
}

impl<T: Data> RecordBlock<T> {
    /// This function is the `SplitReader` of record blocks.
    pub(crate) fn emit(&mut self, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        out.weigh(self.bytes);
        out.emit_all(std::mem::take(&mut self.records))
    }
}

impl<T: Serialize> Serialize for RecordBlock<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.records, self.bytes).serialize(serializer)
    }
}

impl<T> From<(Vec<T>, usize)> for RecordBlock<T> {
    fn from((records, bytes): (Vec<T>, usize)) -> Self {
        Self { records, bytes }
    }
}
