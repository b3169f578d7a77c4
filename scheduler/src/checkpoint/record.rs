//! What the log says. `C` is the form of changes of state, in which the formats differ.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::{NamedChanges, SealedInput, StateChanges};
use serde::{Deserialize, Serialize};

/// The program that owns the checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    /// A random number by which sinks tell this checkpoint's batches from those of others. A
    /// checkpoint of an earlier release gets one at its next start.
    #[serde(default)]
    pub(crate) id: Option<u64>,
    pub(crate) interval: Duration,
    pub(crate) zero: Time,
    /// What each source and stateful operator is, by name.
    pub(crate) signatures: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Record<C = StateChanges> {
    /// A run began. State whose name is `discarded` or not in `program` ends here.
    Start {
        program: Program,
        previous: Time,
        lead: Duration,
        discarded: Vec<String>,
        changes: C,
    },
    /// Splits from receivers, written ahead.
    Input(NamedChanges),
    Seal(Seal<C>),
    Commit {
        time: Time,
        changes: C,
    },
    /// A run ended, and no batch after `previous` was shown to an output.
    Stop {
        previous: Time,
    },
}

/// A batch is about to be output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seal<C = StateChanges> {
    pub(crate) time: Time,
    /// How far batch times have run ahead of the clock.
    pub(crate) lead: Duration,
    pub(crate) input: SealedInput,
    /// If the batch has the input that was written ahead: the rest of that input.
    pub(crate) logged: Option<NamedChanges>,
    /// These hold at once, since the batch will be replayed rather than planned again.
    pub(crate) positions: C,
}

/// A batch that was sealed and not committed, with all its input.
#[derive(Serialize, Deserialize)]
pub(crate) struct SealedBatch {
    pub(crate) time: Time,
    pub(crate) input: SealedInput,
}
