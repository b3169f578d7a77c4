//! What the log says, and what it adds up to.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::codec::CodecError;
use microbeat_dstream::{Changes, NamedChanges, SealedInput};
use serde::{Deserialize, Serialize};

/// The program that owns the checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) interval: Duration,
    pub(crate) zero: Time,
    /// What each source and stateful operator is, by name.
    pub(crate) signatures: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// A run began. State whose name is `discarded` or not in `program` ends here.
    Start {
        program: Program,
        previous: Time,
        lead: Duration,
        discarded: Vec<String>,
        changes: NamedChanges,
    },
    /// Splits from receivers, written ahead.
    Input(NamedChanges),
    Seal(Seal),
    Commit {
        time: Time,
        changes: NamedChanges,
    },
    /// A run ended, and no batch after `previous` was shown to an output.
    Stop {
        previous: Time,
    },
}

/// A batch is about to be output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seal {
    pub(crate) time: Time,
    /// How far batch times have run ahead of the clock.
    pub(crate) lead: Duration,
    pub(crate) input: SealedInput,
    /// If the batch has the input that was written ahead: the rest of that input.
    pub(crate) logged: Option<NamedChanges>,
    /// These hold at once, since the batch will be replayed rather than planned again.
    pub(crate) positions: NamedChanges,
}

/// The sum of all records up to some number, and the body of a snapshot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) program: Option<Program>,
    pub(super) previous: Time,
    pub(super) lead: Duration,
    /// Each name's changes, oldest first. After `merge` there is one.
    pub(super) state: BTreeMap<String, Vec<Changes>>,
    /// Input that no batch has taken yet.
    pub(super) logged: NamedChanges,
    pub(super) sealed: Option<(Time, SealedInput)>,
}

fn append(to: &mut NamedChanges, more: NamedChanges) {
    more.into_iter().for_each(|(name, changes)| to.entry(name).or_default().append(changes));
}

impl Image {
    pub(super) fn apply(&mut self, record: Record) {
        match record {
            Record::Start { program, previous, lead, discarded, changes } => {
                self.retain(|name| {
                    program.signatures.contains_key(name) && !discarded.contains(name)
                });
                (self.program, self.previous, self.lead) = (Some(program), previous, lead);
                self.change(changes);
            }
            Record::Input(splits) => append(&mut self.logged, splits),
            Record::Seal(Seal { time, lead, mut input, logged, positions }) => {
                if let Some(rest) = logged {
                    append(&mut input.splits, std::mem::take(&mut self.logged));
                    append(&mut input.splits, rest);
                }
                (self.lead, self.sealed) = (lead, Some((time, input)));
                self.change(positions);
            }
            Record::Commit { time, changes } => {
                (self.previous, self.sealed) = (time, None);
                self.change(changes);
            }
            Record::Stop { previous } => (self.previous, self.lead) = (previous, Duration::ZERO),
        }
    }

    pub(super) fn merge(&mut self) -> Result<(), CodecError> {
        self.state
            .values_mut()
            .try_for_each(|history| Changes::merge(history).map(|merged| *history = vec![merged]))
    }

    /// Whether anything would be lost with `name`. Call `merge` first.
    pub(super) fn holds(&self, name: &str) -> bool {
        let sealed = self.sealed.iter().filter_map(|(_, input)| input.splits.get(name));
        self.state
            .get(name)
            .into_iter()
            .flatten()
            .chain(self.logged.get(name))
            .chain(sealed)
            .any(|changes| !changes.is_empty())
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.state.retain(|name, _| keep(name));
        self.logged.retain(|name, _| keep(name));
        self.sealed.iter_mut().for_each(|(_, input)| input.splits.retain(|name, _| keep(name)));
    }

    fn change(&mut self, changes: NamedChanges) {
        changes
            .into_iter()
            .for_each(|(name, changes)| self.state.entry(name).or_default().push(changes));
    }
}
