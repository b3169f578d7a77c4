//! Drives the workers through each batch, from the caller's thread.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;

use super::cutoff::{self, Settled};
use super::frozen::FrozenGraph;
use super::handover::{
    Closed, Ending, Look, Outline, Progress, Reading, Remains, Resume, SealedInput,
};
use super::intake::Intake;
use super::pool::WorkerPool;
use super::side_inputs::{SIDE_INPUTS, SideInputs, Update};
use super::watermarks::EVENT_TIME;
use crate::batch::Batch;
use crate::error::{GraphError, RunError};
use crate::exchange::{Inbox, Packed, Peers};
use crate::graph::NodeId;
use crate::graph::{Role, StageId};
use crate::notice::Notice;
use crate::state::{NamedChanges, StateChanges};
use crate::worker::{Command, RemoteError, Reply, Services, Settings, SinkLink, StageReport, Task};

/// A running graph. The thread that makes it is worker 0, and works only inside its methods.
///
/// A run begins with [`open`](Self::open) and [`resume`](Self::resume). Each batch then goes through
/// [`read`](Self::read) any number of times, [`close`](Self::close), [`output`](Self::output) for
/// each output that is due, and [`commit`](Self::commit). After an error, other than from an output
/// that retries, only [`end`](Self::end) is left.
pub struct Engine {
    services: Services,
    intake: Intake,
    side_inputs: SideInputs,
    /// By output.
    sinks: BTreeMap<NodeId, SinkLink>,
    /// After all that holds on to worker 0's mesh, which must be gone before the threads can end.
    pool: WorkerPool,
    graph: FrozenGraph,
    /// The time that slides are counted from.
    zero: Time,
    /// The batch that was closed last.
    batch: Batch,
    /// Input that an earlier run logged and never sealed.
    recovered: VecDeque<Task>,
    /// Answers to the command that was sent last, by worker.
    answers: BTreeMap<usize, Reply>,
    /// Parts that an output's failed attempt did prepare, by worker.
    prepared: BTreeMap<usize, Packed>,
}

/// The sum of what all workers answered.
#[derive(Default)]
struct Done {
    stages: BTreeMap<StageId, StageReport>,
    processes: Vec<(u64, Duration)>,
    changes: StateChanges,
}

impl Engine {
    /// Starts `graph` in this process alone, with no stored state. Slides count from `zero`.
    pub fn start(graph: &FrozenGraph, settings: Settings, zero: Time) -> Result<Self, RunError> {
        let mut engine = Self::new(graph, settings, Peers::default())?;
        engine.open()?;
        engine.resume(Resume { zero, previous: zero, ..Resume::default() })?;
        Ok(engine)
    }

    /// Reads all that is available, and takes it through every step as the batch at `time`.
    pub fn run_batch(&mut self, time: Time) -> Result<Vec<StageReport>, RunError> {
        while self.read(Look::Thorough)?.progress == Progress::Working {}
        let closed = self.close(Batch::at(time), None)?;
        for output in closed.outputs {
            self.output(output)?;
        }
        self.commit()?;
        match self.intake.halt.take() {
            Some(error) => Err(error),
            None => Ok(closed.stages),
        }
    }

    /// The next notice from a source or an operator.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.graph.mailbox.notices().take()
    }

    /// Spawns the workers of process 0.
    pub fn new(graph: &FrozenGraph, settings: Settings, peers: Peers) -> Result<Self, RunError> {
        let pool = WorkerPool::start(&graph.program, settings, peers)?;
        let services = pool.services().clone();
        graph.mailbox.claim();
        let outputs = graph.committers.keys();
        Ok(Self {
            sinks: outputs.map(|&node| (node, SinkLink::new(&services, node))).collect(),
            intake: Intake::new(&services, graph),
            side_inputs: SideInputs::new(&services, graph),
            services,
            pool,
            graph: graph.clone(),
            zero: Time::EPOCH,
            batch: Batch::default(),
            recovered: VecDeque::new(),
            answers: BTreeMap::new(),
            prepared: BTreeMap::new(),
        })
    }

    /// Runs the workers of any process but the first, until process 0 ends the run.
    pub fn follow(graph: &FrozenGraph, settings: Settings, peers: Peers) -> Result<(), RunError> {
        let mut pool = WorkerPool::start(&graph.program, settings, peers)?;
        // Sources plan in process 0 alone, so what is pushed into one here must be handed back.
        for planner in graph.planners.values() {
            planner.stop();
        }
        pool.first.serve()
    }

    /// Says which checkpoint the run has, and which batch that has yet to commit, for the sinks'
    /// [context](crate::SinkContext). Call it before `open`.
    pub fn set_checkpoint(&mut self, id: u64, pending_replay: Option<Time>) {
        self.services.checkpoint_id = Some(id);
        for link in self.sinks.values_mut() {
            link.context.checkpoint_id = Some(id);
            link.context.pending_replay = pending_replay;
        }
    }

    /// Opens the sinks, and describes the graph.
    pub fn open(&mut self) -> Result<Outline, RunError> {
        let Services { plan, settings, meter, .. } = &self.services;
        let mut signatures = BTreeMap::new();
        if settings.durable {
            signatures = plan.state_signatures()?;
            for name in [SIDE_INPUTS, EVENT_TIME] {
                if signatures.insert(name.to_owned(), name.to_owned()).is_some() {
                    let problem = "the engine keeps its own state under that name".to_owned();
                    let operator = format!("`named({name:?})`");
                    return Err(GraphError::Invalid { operator, problem }.into());
                }
            }
        }
        let mut latest_output = None;
        let mut last_saved = None;
        for (&node, committer) in &self.graph.committers {
            let latest = meter.guard(node, || committer.open(self.sinks[&node].context.clone()))?;
            latest_output = latest_output.max(latest);
            last_saved = last_saved.max(committer.last_saved());
        }
        let notices = self.graph.mailbox.notices();
        Ok(Outline { stages: plan.stages(), signatures, latest_output, last_saved, notices })
    }

    /// Builds the graph on all workers with its state, and starts the sources unless an earlier
    /// engine has. Returns changes to store, such as initial state.
    pub fn resume(&mut self, resume: Resume) -> Result<StateChanges, RunError> {
        let Resume { zero, previous, mut state, logged, begins_with_replay } = resume;
        self.zero = zero;
        self.intake.restore_sources(&mut state.owners)?;
        self.recovered = self.intake.recover(&logged)?;

        let stored_tables = state.owners.remove(SIDE_INPUTS).unwrap_or_default();
        let updates = self.side_inputs.resume(stored_tables, previous, begins_with_replay)?;
        self.install_elsewhere(updates)?;

        let state = Arc::new(state);
        let checkpoint_id = self.services.checkpoint_id;
        let mut changes = self
            .run_everywhere(|| Command::Build {
                zero,
                previous,
                checkpoint_id,
                state: state.clone(),
            })?
            .changes;
        self.intake.start_sources(&self.graph)?;
        changes.extend(self.intake.take_positions()?);
        self.side_inputs.save(&mut changes);
        self.save_watermarks(&mut changes)?;
        Ok(changes)
    }

    /// Does a little reading for the open batch: about one split's worth on this thread.
    pub fn read(&mut self, look: Look) -> Result<Reading, RunError> {
        if look == Look::Final {
            self.intake.stop_sources()?;
        }
        self.services.mesh.step();
        self.absorb_replies()?;
        if let Some(error) = self.graph.mailbox.late_change() {
            self.intake.halt.get_or_insert_with(|| error.clone().into());
        }
        // All of it is read, because the checkpoint counts it as part of the first batch that is.
        let recovered = std::mem::take(&mut self.recovered);
        self.read_recovered(recovered)?;

        let mut progress = self.services.mesh.together(|| self.intake.deal(look))?;
        if self.intake.has_splits_in_flight() {
            self.work()?;
            progress = Progress::Working;
        }
        let is_log_due = self.intake.log.due_in().is_zero();
        let is_asked_to_stop = self.services.settings.control.requested_stop().is_some();
        Ok(Reading {
            progress,
            records: self.intake.batch.records,
            log: if is_log_due { self.intake.log.take() } else { NamedChanges::new() },
            poll_within: self.intake.poll_within.min(self.intake.log.due_in()),
            wants_to_stop: is_asked_to_stop || self.intake.halt.is_some(),
        })
    }

    /// Ends the open batch's input and computes it. Times must increase, by multiples of the interval.
    /// To run a batch again after a crash, read nothing and pass the input that it had.
    pub fn close(&mut self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError> {
        self.batch = batch;
        if let Some(original) = &replay {
            let tasks = self.intake.recover(&original.splits)?;
            self.read_recovered(tasks)?;
        }
        while self.intake.has_splits_in_flight() {
            self.work()?;
        }
        let Settled { cutoff, progress, backlogs } =
            cutoff::settle(&self.services, &mut self.intake, batch, replay.as_ref())?;

        let Done { mut stages, processes, mut changes } =
            self.run_everywhere(|| Command::Close(cutoff.clone()))?;
        let updates = self.side_inputs.reload(batch.time)?;
        self.install_elsewhere(updates)?;
        self.side_inputs.save(&mut changes);

        if cutoff.was_read {
            self.intake.watermarks.settle_shuffled();
        }
        self.save_watermarks(&mut changes)?;

        for (feed, backlog) in self.intake.feeds.iter().zip(backlogs.into_values()) {
            let plan = &self.services.plan;
            let report = stages.entry(plan.node(feed.node).stage).or_default();
            report.backlog = backlog;
            report.throttled = feed.is_throttled;
        }
        let outputs = self.due_outputs();
        let has_input = self.intake.batch.records > 0 || self.intake.batch.has_logged_input;
        let has_output = outputs.iter().any(|output| stages[output].records_in > 0);
        Ok(Closed {
            stages: stages.into_values().collect(),
            processes,
            outputs,
            is_quiet: !has_input && !has_output,
            positions: self.intake.take_positions()?,
            changes,
            input: SealedInput {
                splits: self.intake.ranges.take(),
                progress: Some(progress),
                waiting: BTreeMap::new(),
                was_read: cutoff.was_read,
            },
            log: self.intake.log.take(),
        })
    }

    /// Prepares and commits the closed batch at the output with this stage id. If the error
    /// [can be retried](RunError::can_be_retried) and the output
    /// [retries](crate::Output::retry_for), it can be called again.
    pub fn output(&mut self, stage: usize) -> Result<(), RunError> {
        let plan = &self.services.plan;
        let mut nodes = self.graph.committers.keys().copied();
        let Some(node) = nodes.find(|&node| plan.node(node).stage == stage) else {
            return Err(RunError::engine(format!("stage {stage} is no output")));
        };
        let workers = 0..self.services.mesh.workers;
        let unprepared = workers.filter(|worker| !self.prepared.contains_key(worker)).collect();
        let mut failures = Vec::new();
        for (worker, answer) in self.ask(unprepared, || Command::Prepare(node))? {
            match answer {
                Reply::Prepared(Ok(part)) => drop(self.prepared.insert(worker, part)),
                Reply::Prepared(Err(failure)) => {
                    failures.push(failure.into_error(self.services.mesh.process_of(worker)));
                }
                _ => unreachable!("`Prepare` is answered by `Prepared`"),
            }
        }
        // A panic on one worker must not be retried for the sake of an error on another.
        if let Some(error) = failures.into_iter().min_by_key(RunError::can_be_retried) {
            return Err(error);
        }
        let parts = std::mem::take(&mut self.prepared).into_values().collect();
        let link = self.sinks.get_mut(&node).expect("each output has a link");
        self.services.meter.guard(node, || {
            self.graph.committers[&node].commit(self.batch, parts)?;
            link.report_skipped()
        })
    }

    /// Tells the sources that the closed batch is done with, and opens the next.
    pub fn commit(&mut self) -> Result<(), RunError> {
        self.intake.commit(self.batch.time)
    }

    /// Gives up the open batch, and hands over what would otherwise be lost with it.
    pub fn end(&mut self, ending: Ending) -> Remains {
        let mut stopped = Ok(());
        if ending == Ending::ForGood || self.intake.halt.is_some() {
            stopped = self.intake.stop_sources();
            if stopped.is_ok() && self.services.settings.durable {
                stopped = self.intake.salvage();
            }
        }
        Remains { log: self.intake.log.take(), error: self.intake.halt.take().or(stopped.err()) }
    }

    /// Tells other processes of the error that ended the run. Dropping the engine tells of none.
    pub fn fail(mut self, message: String, cause: Option<&RunError>) {
        self.pool.verdict = Some(RemoteError::new(message, cause));
    }

    fn read_recovered(&mut self, mut tasks: VecDeque<Task>) -> Result<(), RunError> {
        loop {
            self.intake.deal_recovered(&mut tasks)?;
            if tasks.is_empty() {
                return Ok(());
            }
            self.work()?;
        }
    }

    fn save_watermarks(&mut self, changes: &mut StateChanges) -> Result<(), RunError> {
        self.intake
            .watermarks
            .save(changes, self.services.settings.durable)
            .map_err(RunError::engine)
    }

    fn due_outputs(&self) -> Vec<StageId> {
        let plan = &self.services.plan;
        let nodes = self.graph.committers.keys();
        let due = nodes.filter(|&&node| plan.is_due(node, self.batch.time, self.zero));
        due.map(|&node| plan.node(node).stage).collect()
    }

    /// Gives the first worker of every other process new content for side inputs.
    fn install_elsewhere(&mut self, updates: Vec<Update>) -> Result<(), RunError> {
        for Update { side_input, content } in updates {
            let mesh = &self.services.mesh;
            let workers = (0..mesh.workers).step_by(mesh.local.len()).skip(1).collect();
            self.ask(workers, || Command::Install { side_input, content: content.clone() })?;
        }
        Ok(())
    }

    /// Has every worker obey a command that is answered by `Done`, and sums the answers.
    fn run_everywhere(&mut self, command: impl Fn() -> Command) -> Result<Done, RunError> {
        let workers = self.services.mesh.workers;
        let answers = self.ask((0..workers).collect(), command)?;
        let Services { plan, mesh, .. } = &self.services;
        let mut done = Done::default();
        done.processes.resize(mesh.process_of(workers), Default::default());
        for (worker, answer) in answers {
            let Reply::Done { reports, changes, sightings } = answer else {
                unreachable!("the answer is `Done`")
            };
            self.intake.see(&sightings)?;
            let (records, busy) = &mut done.processes[mesh.process_of(worker)];
            for report in reports {
                if plan.stage(report.id).role == Role::Source {
                    *records += report.records_out;
                }
                *busy += report.busy;
                match done.stages.get_mut(&report.id) {
                    Some(sum) => sum.absorb(&report),
                    None => drop(done.stages.insert(report.id, report)),
                }
            }
            for (owner, views) in changes {
                let sum = done.changes.entry(owner).or_default();
                for (view, changes) in views {
                    sum.entry(view).or_default().append(changes);
                }
            }
        }
        Ok(done)
    }

    /// Sends each of `workers` a command, and works until all have answered.
    fn ask(
        &mut self,
        workers: Vec<usize>,
        command: impl Fn() -> Command,
    ) -> Result<BTreeMap<usize, Reply>, RunError> {
        for &worker in &workers {
            self.pool.send(worker, command())?;
        }
        while self.answers.len() < workers.len() {
            self.work()?;
        }
        Ok(std::mem::take(&mut self.answers))
    }

    /// Obeys one of this worker's own commands, or else waits for another's reply.
    fn work(&mut self) -> Result<(), RunError> {
        self.pool.work()?;
        self.absorb_replies()
    }

    fn absorb_replies(&mut self) -> Result<(), RunError> {
        self.pool.check()?;
        while let Some(parcel) = self.services.mesh.take(Inbox::Reply) {
            match parcel.body.unpack().map_err(RunError::engine)? {
                Reply::Read(read) => self.intake.split_read(parcel.from, read)?,
                Reply::Halt { via, record } => self.intake.halt_at(via, record)?,
                Reply::Late(late) => self.intake.halt_at_late(late)?,
                Reply::Notice(notice) => self.graph.mailbox.post(notice),
                Reply::StopRequested => self.services.settings.control.request_stop(),
                answer @ (Reply::Installed | Reply::Done { .. } | Reply::Prepared(_)) => {
                    self.answers.insert(parcel.from, answer);
                }
            }
        }
        Ok(())
    }
}
