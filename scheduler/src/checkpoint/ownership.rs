//! Hands what is stored to the program that is starting, if that can take all of it.

use std::collections::BTreeMap;
use std::time::Duration;

use microbeat_dstream::{Resume, StateChanges, StoredState};

use super::file::Format;
use super::folder::Outcome;
use super::image::Image;
use super::record::{Program, SealedBatch};
use crate::error::CheckpointError;

/// What earlier runs left.
pub(crate) struct Past {
    pub(crate) resume: Resume,
    pub(crate) sealed: Option<SealedBatch>,
    /// How far batch times had run ahead of the clock.
    pub(crate) lead: Duration,
}

/// `stored` wrote `image`, in `format`. The new program has state of these `signatures`.
pub(super) fn hand_over(
    mut image: Image,
    format: Format,
    stored: Program,
    signatures: &BTreeMap<String, String>,
) -> Outcome<Past> {
    let mut owners = StateChanges::new();
    for (name, stored) in stored.signatures {
        match signatures.get(&name).cloned() {
            Some(wanted) if wanted == stored => {
                let views = image.take_views(&name);
                owners.insert(name, views);
            }
            _ if !image.holds(&name) => {}
            Some(wanted) => return Err(CheckpointError::Changed { name, stored, wanted }),
            None => return Err(CheckpointError::NoOwner { name, stored }),
        }
    }
    let resume = Resume {
        zero: stored.zero,
        previous: image.previous,
        state: StoredState { owners, may_repeat_keys: format == Format::V1 },
        logged: image.logged,
        begins_with_replay: image.sealed.is_some(),
    };
    Ok(Past { resume, sealed: image.sealed, lead: image.lead })
}
