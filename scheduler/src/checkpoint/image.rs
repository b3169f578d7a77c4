//! What the log adds up to.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::codec::CodecError;
use microbeat_dstream::{Changes, NamedChanges, StateChanges};
use serde::{Deserialize, Serialize};

use super::record::{Program, Record, Seal, SealedBatch};

/// The changes to each view of one source or operator, oldest first. After a merge there is one.
pub(super) type Histories = BTreeMap<String, Vec<Changes>>;

/// The sum of all records up to some number, and the body of a snapshot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) program: Option<Program>,
    pub(super) previous: Time,
    pub(super) lead: Duration,
    /// By the name of the source or operator.
    pub(super) state: BTreeMap<String, Histories>,
    /// Input that no batch has taken yet.
    pub(super) logged: NamedChanges,
    pub(super) sealed: Option<SealedBatch>,
}

impl Image {
    pub(super) fn apply(&mut self, record: Record) {
        match record {
            Record::Start { program, previous, lead, discarded, changes } => {
                self.retain(|name| {
                    program.signatures.contains_key(name) && !discarded.contains(name)
                });
                self.program = Some(program);
                self.previous = previous;
                self.lead = lead;
                self.change(changes);
            }
            Record::Input(splits) => append(&mut self.logged, splits),
            Record::Seal(Seal { time, lead, mut input, logged, positions }) => {
                if let Some(rest) = logged {
                    append(&mut input.splits, std::mem::take(&mut self.logged));
                    append(&mut input.splits, rest);
                }
                self.lead = lead;
                self.sealed = Some(SealedBatch { time, input });
                self.change(positions);
            }
            Record::Commit { time, changes } => {
                self.previous = time;
                self.sealed = None;
                self.change(changes);
            }
            Record::Stop { previous } => {
                self.previous = previous;
                self.lead = Duration::ZERO;
            }
        }
    }

    /// The time of the last batch that an output may have been given.
    pub(super) fn last_batch(&self) -> Time {
        self.sealed.as_ref().map_or(self.previous, |sealed| sealed.time)
    }

    /// Leaves one put for each key that exists.
    pub(super) fn merge(&mut self) -> Result<(), CodecError> {
        for history in self.state.values_mut().flat_map(BTreeMap::values_mut) {
            *history = vec![Changes::merge(history)?];
        }
        Ok(())
    }

    /// Whether anything would be lost with `name`. Call `merge` first.
    pub(super) fn holds(&self, name: &str) -> bool {
        let state = self.state.get(name).into_iter().flat_map(BTreeMap::values).flatten();
        let sealed = self.sealed.as_ref().and_then(|sealed| sealed.input.splits.get(name));
        state.chain(self.logged.get(name)).chain(sealed).any(|changes| !changes.is_empty())
    }

    /// Takes out the views of `name`. Call `merge` first.
    pub(super) fn take_views(&mut self, name: &str) -> NamedChanges {
        let histories = self.state.remove(name).unwrap_or_default();
        histories
            .into_iter()
            .filter_map(|(view, mut history)| Some((view, history.pop()?)))
            .collect()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.state.retain(|name, _| keep(name));
        self.logged.retain(|name, _| keep(name));
        if let Some(sealed) = &mut self.sealed {
            sealed.input.splits.retain(|name, _| keep(name));
        }
    }

    pub(super) fn change(&mut self, changes: StateChanges) {
        for (name, views) in changes {
            let histories = self.state.entry(name).or_default();
            for (view, changes) in views {
                histories.entry(view).or_default().push(changes);
            }
        }
    }
}

fn append(to: &mut NamedChanges, more: NamedChanges) {
    for (name, changes) in more {
        to.entry(name).or_default().append(changes);
    }
}
