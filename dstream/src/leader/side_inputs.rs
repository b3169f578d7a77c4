//! Loads side inputs between batches, so that every worker and any replay sees what the batch saw.
//!
//! A new version is committed with the batch after which it was loaded. So the checkpoint always
//! has the version that the next batch uses.

use std::sync::Arc;

use microbeat_clock::Time;

use super::frozen::FrozenGraph;
use super::mailbox::Mailbox;
use crate::data::codec;
use crate::error::RunError;
use crate::graph::NodeId;
use crate::notice::{Notice, NoticeKind};
use crate::state::{Changes, NamedChanges, StateChanges};
use crate::worker::{Services, SideInput};

/// The name and the signature that side inputs are stored under. Every graph has it, so a program
/// may add and remove tables. Each is a view.
pub(super) const SIDE_INPUTS: &str = "/lookup tables";

pub(super) struct SideInputs {
    services: Services,
    mailbox: Arc<Mailbox>,
    inputs: Vec<Tracked>,
    /// What the checkpoint has yet to be told.
    changes: NamedChanges,
}

struct Tracked {
    node: NodeId,
    view: String,
    input: Arc<dyn SideInput>,
    /// The batch time of the last attempt to load.
    last_load: Time,
    /// Of the content that the checkpoint and the other processes have.
    digest: Option<u64>,
}

/// Content that the other processes must be given.
pub(super) struct Update {
    pub(super) side_input: usize,
    pub(super) content: Arc<Changes>,
}

impl SideInputs {
    pub(super) fn new(services: &Services, graph: &FrozenGraph) -> Self {
        let all = &graph.program.side_inputs;
        let given_name = |node: NodeId| services.plan.stage_of(node).name.as_ref();
        let mut inputs = Vec::new();
        for (index, (node, input)) in all.iter().enumerate() {
            let name = given_name(*node);
            let namesakes = all.iter().filter(|(other, _)| given_name(*other) == name);
            let place = all[..index].iter().filter(|(other, _)| given_name(*other) == name).count();
            // The count is part of it, so that none gets another's rows when one comes or goes.
            let view =
                format!("{} {}/{}", name.map_or("", |name| name), place + 1, namesakes.count());
            inputs.push(Tracked {
                node: *node,
                view,
                input: input.clone(),
                last_load: Time::MIN,
                digest: None,
            });
        }
        Self {
            services: services.clone(),
            mailbox: graph.mailbox.clone(),
            inputs,
            changes: NamedChanges::new(),
        }
    }

    /// Gives each input its first content: what a replay saw, or else a fresh load.
    pub(super) fn resume(
        &mut self,
        mut stored: NamedChanges,
        previous: Time,
        begins_with_replay: bool,
    ) -> Result<Vec<Update>, RunError> {
        let mut updates = Vec::new();
        for index in 0..self.inputs.len() {
            let saved = stored.remove(&self.inputs[index].view);
            let is_restored = begins_with_replay && self.restore(index, saved)?;
            if !is_restored {
                self.load(index, previous)?;
            }
            updates.extend(self.publish(index)?);
        }
        for (view, content) in stored {
            if !content.is_empty() {
                self.changes.entry(view).or_default().remove(&()).map_err(RunError::engine)?;
            }
        }
        Ok(updates)
    }

    /// Says whether the input now has the content that was saved.
    fn restore(&self, index: usize, saved: Option<Changes>) -> Result<bool, RunError> {
        let Tracked { node, input, .. } = &self.inputs[index];
        let install = || match saved.unwrap_or_default().decode::<(), Changes>()?.pop() {
            Some(((), content)) => input.install(&content),
            None => Err("the checkpoint does not have it".into()),
        };
        let installed = self.services.meter.guard(*node, || Ok(install()))?;
        if let Err(cause) = &installed {
            // The program has changed, so there is no earlier result of this table to agree with.
            let operator = self.services.plan.stage_of(*node).label();
            log::warn!(
                "{operator}: the uncommitted batch is run with a fresh table, since {cause}"
            );
        }
        Ok(installed.is_ok())
    }

    /// Loads the inputs that are due after the batch at `time`.
    pub(super) fn reload(&mut self, time: Time) -> Result<Vec<Update>, RunError> {
        let mut updates = Vec::new();
        for index in 0..self.inputs.len() {
            let Tracked { input, last_load, .. } = &self.inputs[index];
            if time >= *last_load + input.period() {
                self.load(index, time)?;
                updates.extend(self.publish(index)?);
            }
        }
        Ok(updates)
    }

    /// A failure is an error only if there is no earlier content to keep.
    fn load(&mut self, index: usize, time: Time) -> Result<(), RunError> {
        let Tracked { node, input, last_load, .. } = &mut self.inputs[index];
        *last_load = time;
        self.services.meter.guard(*node, || match input.load() {
            Err(error) if input.is_loaded() => {
                let operator = self.services.plan.stage_of(*node).label();
                let message = format_args!("keeping the last good table: {error}");
                self.mailbox.post(Notice::logged(&operator, NoticeKind::ReloadFailed, message));
                Ok(())
            }
            Err(error) => Err(format!("the first load of its table failed: {error}").into()),
            Ok(()) => Ok(()),
        })
    }

    /// Moves the versions that are new since the last call into `changes`.
    pub(super) fn save(&mut self, changes: &mut StateChanges) {
        if !self.changes.is_empty() {
            changes.insert(SIDE_INPUTS.to_owned(), std::mem::take(&mut self.changes));
        }
    }

    /// Encodes the content, unless it is unchanged or nobody needs it.
    fn publish(&mut self, index: usize) -> Result<Option<Update>, RunError> {
        let Services { settings, mesh, meter, .. } = &self.services;
        if !settings.durable && mesh.workers == mesh.local.len() {
            return Ok(None);
        }
        let tracked = &mut self.inputs[index];
        let content = meter.guard(tracked.node, || tracked.input.encode())?;
        let digest = Some(digest_in_any_order(&content).map_err(RunError::engine)?);
        if digest == tracked.digest {
            return Ok(None);
        }
        tracked.digest = digest;
        if settings.durable {
            let view = self.changes.entry(tracked.view.clone()).or_default();
            view.put(&(), &content).map_err(RunError::engine)?;
        }
        Ok(Some(Update { side_input: index, content: Arc::new(content) }))
    }
}

fn digest_in_any_order(content: &Changes) -> Result<u64, codec::CodecError> {
    let mut sum = 0_u64;
    for entry in content.entries() {
        let entry = entry?;
        let row = [entry.key, entry.value].map(serde_bytes::Bytes::new);
        sum = sum.wrapping_add(codec::digest(&row)?);
    }
    Ok(sum)
}
