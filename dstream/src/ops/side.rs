use serde::{Deserialize, Serialize};

use crate::data::Data;
use crate::stream::DStream;

/// A record of one of two streams that go on as one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Side<L, R> {
    #[serde(rename = "l")]
    Left(L),
    #[serde(rename = "r")]
    Right(R),
}

impl<L, R> Side<L, R> {
    pub(super) fn add_to(self, (lefts, rights): &mut (Vec<L>, Vec<R>)) {
        match self {
            Self::Left(left) => lefts.push(left),
            Self::Right(right) => rights.push(right),
        }
    }
}

impl<K: Data, V: Data> DStream<(K, V)> {
    /// Both streams as one, with `right` first. Both must be in one stage.
    pub(super) fn beside<W: Data>(&self, right: &DStream<(K, W)>) -> DStream<(K, Side<V, W>)> {
        let left = self.map_values(Side::Left);
        right.map_values(Side::Right).union(&left)
    }
}
