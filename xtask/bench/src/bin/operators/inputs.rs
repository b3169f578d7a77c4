//! The records that the rows are given.

use std::hash::BuildHasher;
use std::sync::Arc;

use microbeat::Text;
use serde::{Deserialize, Serialize};

use crate::rig::Input;

pub(crate) const MILLION: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Account {
    region: u16,
    number: u64,
}

/// A batch of `records` pairs over about `keys` keys, in no order, on one worker.
pub(crate) fn pairs<K>(records: usize, keys: usize, key: impl Fn(u64) -> K) -> Input<(K, u64)> {
    let pair = |index: usize| {
        let random = foldhash::quality::FixedState::default().hash_one(index);
        (key(random % keys as u64), random >> 44)
    };
    Input {
        records: Arc::new((0..records).map(pair).collect()),
        batches: (4 * MILLION / records).clamp(2, 5000),
        workers: 1,
    }
}

pub(crate) fn user(number: u64) -> Text {
    format!("user-{number}").into()
}

pub(crate) fn non_latin_user(number: u64) -> Text {
    format!("用户{number}").into()
}

pub(crate) fn long_path(number: u64) -> Text {
    format!("/catalogue/garden/furniture/{number}").into()
}

pub(crate) fn account(number: u64) -> Account {
    Account { region: number as u16 % 50, number }
}
