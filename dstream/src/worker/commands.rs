//! One worker, and how it obeys the leader's commands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use microbeat_clock::Time;

use super::assembly::{Assembly, Instances};
use super::operator::Closing;
use super::program::Program;
use super::protocol::{Alarm, Command, Cutoff, Failure, Reply, SplitRead, Task};
use super::services::Services;
use super::settings::Settings;
use crate::batch::{Batch, Origin};
use crate::data::send_blocks_home;
use crate::error::RunError;
use crate::exchange::{Endpoint, Inbox};
use crate::graph::NodeId;
use crate::state::{Changes, StateChanges, Store, StoredState};

/// So many commands last until more have come over the network.
const PLENTY: usize = 10;
/// The longest that an answer waits to leave together with others.
const ANSWER_DELAY: Duration = Duration::from_millis(2);
/// A split that takes this long may be busy allocating, and `send_blocks_home` is cheap beside it.
const SLOW_SPLIT: Duration = Duration::from_millis(1);

pub(crate) struct Worker {
    instances: Instances,
    store: Store,
    pub(crate) services: Services,
    program: Arc<Program>,
    /// The time that slides are counted from.
    zero: Time,
    /// The batch that was closed last.
    batch: Batch,
    /// Whether outputs may still hold that batch for another attempt.
    outputs_hold_a_batch: bool,
    last_read_took: Duration,
}

impl Worker {
    /// Blocks until the other workers of this process have come this far.
    pub(crate) fn new(endpoint: Endpoint, program: Arc<Program>, settings: Settings) -> Self {
        let services = Services::new(program.plan.clone(), settings, endpoint);
        let nodes = services.plan.node_count();
        Self {
            instances: Instances::default(),
            store: Store::new(
                nodes,
                services.router(),
                services.hasher(),
                services.settings.durable,
            ),
            services,
            program,
            zero: Time::EPOCH,
            batch: Batch::default(),
            outputs_hold_a_batch: false,
            last_read_took: Duration::ZERO,
        }
    }

    /// The whole life of every worker but the leader's own. Returns how the run ended.
    pub(crate) fn serve(&mut self) -> Result<(), RunError> {
        let Err(error) = self.obey_until_failure();
        let Services { mesh, settings, .. } = &self.services;
        if !mesh.has(Inbox::Alarm) {
            let error = match error {
                RunError::Aborted if !mesh.local.contains(&0) => RunError::PeerLost {
                    peer: format!("process {}", mesh.process_of(mesh.index)),
                    cause: "it was stopped at once".into(),
                },
                error => error,
            };
            // The leader answers with the verdict, unless the run was aborted or it is out of reach.
            let _ = mesh.send(0, Inbox::Alarm, Alarm(Some(Failure::Local(error))));
            let _ = mesh.wait(|| false);
        }
        match mesh.take(Inbox::Alarm).map(|parcel| parcel.body.unpack()) {
            Some(Ok(Alarm(None))) => Ok(()),
            Some(Ok(Alarm(Some(failure)))) => Err(failure.into_error(0)),
            _ => settings.control.check(),
        }
    }

    /// The leader's alarm at the end of a run is a failure too.
    fn obey_until_failure(&mut self) -> Result<std::convert::Infallible, RunError> {
        let mesh = self.services.mesh.clone();
        let control = self.services.settings.control.clone();
        // The leader's process shares its control, and any other must tell it of a stop.
        let mut leader_knows_of_stop = mesh.local.contains(&0);
        loop {
            let must_tell_of_stop = || !leader_knows_of_stop && control.requested_stop().is_some();
            mesh.wait(|| mesh.has(Inbox::Command) || must_tell_of_stop())?;
            if must_tell_of_stop() {
                leader_knows_of_stop = true;
                self.reply(Reply::StopRequested)?;
            }
            mesh.together(|| self.obey_several())?;
        }
    }

    /// Goes on for a little while if plenty of work is waiting, so that answers leave together.
    fn obey_several(&mut self) -> Result<(), RunError> {
        let began = Instant::now();
        while self.obey_next()?
            && self.services.mesh.waiting(Inbox::Command) >= PLENTY
            && began.elapsed() < ANSWER_DELAY
        {}
        Ok(())
    }

    /// Obeys the oldest command that has arrived, and says whether there was one.
    pub(crate) fn obey_next(&mut self) -> Result<bool, RunError> {
        let Some(parcel) = self.services.mesh.take(Inbox::Command) else { return Ok(false) };
        let command = parcel.body.unpack().map_err(RunError::engine)?;
        if self.outputs_hold_a_batch && !matches!(command, Command::Prepare(_)) {
            self.release_outputs();
        }
        let reply = match command {
            Command::Build { zero, previous, checkpoint_id, state } => {
                self.services.checkpoint_id = checkpoint_id;
                self.build(zero, previous, &state)?
            }
            Command::Install { side_input, content } => self.install(side_input, &content)?,
            Command::Read(task) => self.read(task)?,
            Command::Close(cutoff) => self.close(&cutoff)?,
            Command::Prepare(output) => self.prepare(output),
        };
        self.reply(reply)?;
        Ok(true)
    }

    fn reply(&self, reply: Reply) -> Result<(), RunError> {
        self.services.mesh.send(0, Inbox::Reply, reply).map_err(RunError::engine)
    }

    /// Builds children first, so that each node is handed its consumers.
    fn build(
        &mut self,
        zero: Time,
        previous: Time,
        stored: &StoredState,
    ) -> Result<Reply, RunError> {
        self.zero = zero;
        let Services { plan, meter, .. } = &self.services;
        for (id, node) in plan.live().rev() {
            let stage = plan.stage_of(id);
            let mut assembly = Assembly {
                node: id,
                services: &self.services,
                state: self.store.open(id, stage.name(), stored),
                first_batch: previous.floor(node.slide, zero) + node.slide,
                instances: &mut self.instances,
            };
            meter.guard(id, || (self.program.builds[id].lock())(&mut assembly))?;
            assembly.state.finish().map_err(|cause| stage.unfit_state(cause))?;
        }
        self.report_back()
    }

    fn install(&self, side_input: usize, content: &Changes) -> Result<Reply, RunError> {
        let (node, side_input) = &self.program.side_inputs[side_input];
        self.services.meter.guard(*node, || side_input.install(content))?;
        Ok(Reply::Installed)
    }

    fn read(&mut self, task: Task) -> Result<Reply, RunError> {
        let Services { meter, budget, position, .. } = &self.services;
        let source = task.partition.source;
        let read = self.instances.readers.get_mut(&source).expect("tasks are for live sources");
        if self.last_read_took > SLOW_SPLIT {
            send_blocks_home();
        }
        let began = Instant::now();
        let records_before = meter.report(source).records_out;
        budget.begin_split();
        position.partition.set(Some(task.partition));
        position.place.borrow_mut().clear();

        let split = meter.guard(source, || read(&Origin::new(task.sequence), task.split))?;

        position.partition.set(None);
        self.last_read_took = began.elapsed();
        let records = meter.report(source).records_out - records_before;
        Ok(Reply::Read(SplitRead {
            task: Task { split, ..task },
            load: budget.load(records),
            sightings: self.services.sightings.take(),
        }))
    }

    /// Closes parents first, so that each node has all its input by its turn.
    fn close(&mut self, cutoff: &Cutoff) -> Result<Reply, RunError> {
        let Services { plan, meter, position, .. } = &self.services;
        let time = cutoff.batch.time;
        self.batch = cutoff.batch;
        position.batch_time.set(time);
        position.cutoff_time.set(cutoff.now);
        for (node, close) in self.instances.operators.iter_mut().rev() {
            let parent = plan.node(*node).parents[0].node;
            if plan.is_due(parent, time, self.zero) {
                let is_due = plan.is_due(*node, time, self.zero);
                meter.guard(*node, || close(&Closing { cutoff, zero: self.zero, is_due }))?;
            }
        }
        self.report_back()
    }

    /// Collects the changes of state and the figures since the last call.
    fn report_back(&mut self) -> Result<Reply, RunError> {
        let Services { plan, meter, .. } = &self.services;
        let mut changes = StateChanges::new();
        for &(node, _) in &self.instances.operators {
            let stage = plan.stage_of(node);
            meter.report(node).state_size = self.store.size(node) as u64;
            let views = meter.guard(node, || Ok(self.store.take_changes(node)))?;
            let views = views.map_err(|cause| stage.unsavable_state(cause))?;
            if !views.is_empty() {
                changes.entry(stage.name().to_owned()).or_default().extend(views);
            }
        }
        Ok(Reply::Done {
            reports: meter.take_reports(),
            changes,
            sightings: self.services.sightings.take(),
        })
    }

    fn prepare(&mut self, output: NodeId) -> Reply {
        self.outputs_hold_a_batch = true;
        let prepare = || self.instances.outputs[&output].borrow_mut().prepare(self.batch);
        Reply::Prepared(self.services.meter.guard(output, prepare).map_err(Failure::Local))
    }

    fn release_outputs(&mut self) {
        self.outputs_hold_a_batch = false;
        for output in self.instances.outputs.values() {
            output.borrow_mut().release();
        }
    }
}
