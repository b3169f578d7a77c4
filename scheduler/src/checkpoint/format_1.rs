//! Reads checkpoint format 1, in which each name has one sequence of changes and no views.
//!
//! The migration writes nothing: the old files are upgraded in memory each time that they are read,
//! records of the new format follow them, and the next compaction replaces them all. So there is no
//! step at which a crash could leave it half done.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_clock::Time;
use microbeat_dstream::codec::{self, CodecError};
use microbeat_dstream::{Changes, NamedChanges, SealedInput, StateChanges, upgrade_format_1};
use serde::Deserialize;

use super::image::Image;
use super::record::{Program, Record, Seal, SealedBatch};

/// Until the upgrade, each name's changes are kept as a view of this name.
const WHOLE: &str = "";
/// An operator's watermark had a name of its own: the operator's, and this.
const WATERMARK_SUFFIX: &str = "/watermark";
const WATERMARK_SIGNATURE: &str = "watermark";

#[derive(Deserialize)]
struct Snapshot {
    program: Option<Program>,
    previous: Time,
    lead: Duration,
    state: BTreeMap<String, Vec<Changes>>,
    logged: NamedChanges,
    sealed: Option<(Time, SealedInput)>,
}

/// A snapshot, which must yet be [upgraded](upgrade).
pub(super) fn decode_snapshot(body: &[u8]) -> Result<Image, CodecError> {
    let Snapshot { program, previous, lead, state, logged, sealed } = codec::decode(body)?;
    let state =
        state.into_iter().map(|(name, history)| (name, [(WHOLE.to_owned(), history)].into()));
    let sealed = sealed.map(|(time, input)| SealedBatch { time, input });
    Ok(Image { program, previous, lead, state: state.collect(), logged, sealed })
}

/// A record, for an image that must yet be [upgraded](upgrade).
pub(super) fn decode_record(body: &[u8]) -> Result<Record, CodecError> {
    Ok(match codec::decode::<Record<NamedChanges>>(body)? {
        Record::Start { program, previous, lead, discarded, changes } => {
            Record::Start { program, previous, lead, discarded, changes: as_views(changes) }
        }
        Record::Input(splits) => Record::Input(splits),
        Record::Seal(Seal { time, lead, input, logged, positions }) => {
            Record::Seal(Seal { time, lead, input, logged, positions: as_views(positions) })
        }
        Record::Commit { time, changes } => Record::Commit { time, changes: as_views(changes) },
        Record::Stop { previous } => Record::Stop { previous },
    })
}

fn as_views(changes: NamedChanges) -> StateChanges {
    changes
        .into_iter()
        .map(|(name, changes)| (name, [(WHOLE.to_owned(), changes)].into()))
        .collect()
}

/// Divides each name's state into views, and puts each watermark with its operator.
pub(super) fn upgrade(image: &mut Image) -> Result<(), CodecError> {
    image.merge()?;
    let Some(mut program) = image.program.take() else { return Ok(()) };
    let mut upgraded = StateChanges::new();
    // In the order of names, an operator comes before its watermark.
    for (name, signature) in std::mem::take(&mut program.signatures) {
        let state = image.take_views(&name).remove(WHOLE).unwrap_or_default();
        let owner = match name.strip_suffix(WATERMARK_SUFFIX) {
            Some(operator) if signature == WATERMARK_SIGNATURE => operator.to_owned(),
            _ => name,
        };
        upgraded.entry(owner.clone()).or_default().extend(upgrade_format_1(&signature, state)?);
        program.signatures.entry(owner).or_insert(signature);
    }
    image.program = Some(program);
    image.change(upgraded);
    Ok(())
}
