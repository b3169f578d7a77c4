//! Drives the workers through each batch, from the caller's thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use microbeat_clock::Time;

use super::crew::Crew;
use super::handover::{Closed, Resume, SealedInput};
use super::intake::{Intake, with_source};
use super::mesh::{Channel, Packed};
use super::protocol::{Command, Reply, Told};
use super::report::by_group;
use super::writing::sink_context;
use super::{Look, Peers, Progress, Settings, StageReport};
use crate::plan::{NodeId, Plan, Role};
use crate::{Batch, Changes, NamedChanges, Notice, Recovery, RunError, SourceContext};

/// A running [`Plan`]. The thread that makes it is worker 0, and works only inside its methods.
///
/// A batch goes through [`read`](Self::read) any number of times, [`close`](Self::close),
/// [`run_output`](Self::run_output) for each output that is due, and [`commit`](Self::commit).
/// After an error, other than from an output that retries, it can only be ended.
pub struct Engine {
    crew: Crew,
    intake: Intake,
    /// Answers to the command that was sent to all workers, by worker.
    answers: BTreeMap<usize, Reply>,
    /// Parts that an output's failed attempt did prepare, by worker.
    prepared: BTreeMap<usize, Packed>,
    /// A bad record was left out of input that must therefore be read again.
    tainted: bool,
}

impl Engine {
    /// Starts `plan` in this process alone, with no stored state. Slides count from `zero`.
    pub fn start(plan: &Plan, settings: Settings, zero: Time) -> Result<Self, RunError> {
        let mut engine = Self::new(plan, settings, Peers::default())?;
        engine.open_outputs()?;
        engine.resume(Resume { zero, previous: zero, ..Resume::default() })?;
        Ok(engine)
    }

    /// Reads all that is available, and takes it through every step as the batch at `time`.
    pub fn run_batch(&mut self, time: Time) -> Result<Vec<StageReport>, RunError> {
        while self.read(Look::Thorough)? == Progress::Working {}
        let closed = self.close(Batch::at(time), None)?;
        closed.outputs.iter().try_for_each(|&output| self.run_output(output))?;
        self.commit()?;
        self.intake.halt.take().map_or(Ok(closed.stages), Err)
    }

    /// Spawns the workers of process 0. Then call [`open_outputs`](Self::open_outputs) and
    /// [`resume`](Self::resume).
    pub fn new(plan: &Plan, settings: Settings, peers: Peers) -> Result<Self, RunError> {
        let crew = Crew::new(plan, settings, peers)?;
        *plan.late_change.engine.lock() = Some(thread::current());
        Ok(Self {
            intake: Intake::new(&crew.cx),
            crew,
            answers: BTreeMap::new(),
            prepared: BTreeMap::new(),
            tainted: false,
        })
    }

    /// Runs the workers of any process but the first, until process 0 ends the run.
    pub fn follow(plan: &Plan, settings: Settings, peers: Peers) -> Result<(), RunError> {
        let mut crew = Crew::new(plan, settings, peers)?;
        // Sources plan in process 0 alone, so what is pushed into one here must be handed back.
        plan.parts
            .iter()
            .for_each(|parts| parts.lock().source.iter_mut().for_each(|source| source.stop()));
        crew.first.serve()
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        &self.crew.cx.plan
    }

    /// Opens the sinks, and returns the latest batch time that any of them holds.
    pub fn open_outputs(&mut self) -> Result<Option<Time>, RunError> {
        let cx = &self.crew.cx;
        cx.plan.live().try_fold(None, |latest, (node, _)| {
            match &mut cx.plan.parts[node].lock().sink {
                Some(sink) => Ok(cx.guarded(node, || sink.open(sink_context(cx)))?.max(latest)),
                None => Ok(latest),
            }
        })
    }

    /// Instantiates the plan on all workers, loads its state, and starts the sources unless an
    /// earlier engine has. Returns changes to store, such as initial state.
    pub fn resume(&mut self, mut resume: Resume) -> Result<NamedChanges, RunError> {
        let cx = self.crew.cx.clone();
        let mut state = Vec::new();
        for (node, spec) in cx.plan.live().filter(|(_, spec)| spec.stored.is_some()) {
            let stored = resume.state.remove(&spec.state_name());
            if spec.role == Role::Source {
                with_source(&cx, node, |source| source.restore(stored.as_ref()))
                    .map_err(|error| error.in_state(spec))?;
            } else {
                state.extend(stored.map(|stored| (node, stored)));
            }
        }
        let logged = self.intake.tasks(&cx, &resume.logged)?;
        self.intake.swap_recovered(logged);
        let (Resume { zero, previous, .. }, state) = (resume, Arc::new(state));
        let Summary { mut changes, .. } =
            self.run_everywhere(|| Command::Restore { zero, previous, state: state.clone() })?;
        for feed in &self.intake.feeds {
            let context = SourceContext {
                label: cx.plan.specs[feed.node].label().into(),
                planner: thread::current(),
                notices: cx.plan.notices.0.clone(),
                clock: cx.settings.clock.clone(),
                draining: cx.settings.draining,
                durable: cx.settings.durable,
            };
            with_source(&cx, feed.node, |source| source.start(context))?;
        }
        changes.extend(self.positions()?);
        Ok(changes)
    }

    /// Does a little reading for the open batch: about one split's worth on this thread.
    pub fn read(&mut self, look: Look) -> Result<Progress, RunError> {
        self.crew.cx.mesh.step();
        self.absorb_replies()?;
        if let Some(error) = self.plan().late_change.error.get() {
            let error = error.clone().into();
            self.intake.halt.get_or_insert(error);
        }
        // All of it, because the checkpoint counts it as part of the first batch that is read.
        self.read_recovered()?;
        let cx = &self.crew.cx;
        let progress = cx.mesh.together(|| self.intake.deal(cx, look))?;
        if self.intake.in_flight() == 0 {
            return Ok(progress);
        }
        self.work()?;
        Ok(Progress::Working)
    }

    /// Blocks until a source may have input, the thread is unparked, or `limit` has passed.
    pub fn park(&self, limit: Duration) {
        let limit = limit.min(self.intake.poll);
        self.crew.cx.mesh.park(Some(limit).filter(|&limit| limit != Duration::MAX));
    }

    fn read_recovered(&mut self) -> Result<(), RunError> {
        while self.intake.deal_recovered(&self.crew.cx)? {
            self.work()?;
        }
        Ok(())
    }

    fn replay(&mut self, splits: &NamedChanges) -> Result<(), RunError> {
        let tasks = self.intake.tasks(&self.crew.cx, splits)?;
        let logged = self.intake.swap_recovered(tasks);
        self.read_recovered()?;
        self.intake.swap_recovered(logged);
        Ok(())
    }

    /// Seals the open batch and computes it. Times must increase, by multiples of the interval.
    /// To run a batch again after a crash, read nothing and pass what it was sealed with.
    pub fn close(
        &mut self,
        batch: Batch,
        mut replay: Option<SealedInput>,
    ) -> Result<Closed, RunError> {
        let cx = self.crew.cx.clone();
        replay.iter().try_for_each(|input| self.replay(&input.splits))?;
        while self.intake.in_flight() > 0 {
            self.work()?;
        }
        let was_read = replay.as_ref().map_or(self.intake.was_asked, |input| input.was_read);
        let mut backlogs = BTreeMap::new();
        for feed in &self.intake.feeds {
            let mut backlog = with_source(&cx, feed.node, |source| Ok(source.seal()))?;
            if let Some(original) = &mut replay {
                backlog.partitions = original
                    .waiting
                    .remove(&cx.plan.specs[feed.node].state_name())
                    .unwrap_or_default();
            }
            backlogs.insert(feed.node, backlog);
        }
        let waiting: Vec<_> =
            backlogs.iter().map(|(&node, backlog)| (node, backlog.partitions.clone())).collect();
        let Summary { mut stages, processes, changes } =
            self.run_everywhere(|| Command::Close { batch, was_read, waiting: waiting.clone() })?;
        for feed in &self.intake.feeds {
            let stage = stages.get_mut(&feed.node).expect("every live node reports");
            (stage.backlog, stage.throttled) =
                (backlogs.remove(&feed.node).unwrap_or_default(), feed.throttled);
        }
        let due = |&(node, spec): &(NodeId, &crate::plan::Spec)| {
            spec.role == Role::Output && cx.is_due(node)
        };
        let outputs: Vec<_> = cx.plan.live().filter(due).map(|(node, _)| node).collect();
        let is_quiet = self.intake.records == 0
            && !self.intake.has_logged
            && outputs.iter().all(|node| stages[node].records_in == 0);
        let named =
            |(node, partitions): (NodeId, _)| (cx.plan.specs[node].state_name(), partitions);
        let input = SealedInput {
            was_read,
            splits: self.intake.take_journal(&cx, Recovery::Reread),
            waiting: waiting
                .into_iter()
                .filter(|(_, partitions)| !partitions.is_empty())
                .map(named)
                .collect(),
        };
        let stages = by_group(&cx.plan, stages);
        Ok(Closed {
            stages,
            processes,
            outputs,
            is_quiet,
            input,
            positions: self.positions()?,
            changes,
        })
    }

    /// Prepares and commits the closed batch at one output. If the error
    /// [can be retried](RunError::can_be_retried) and the output [retries](crate::Output::retry_for), it can be called again.
    pub fn run_output(&mut self, output: usize) -> Result<(), RunError> {
        let cx = self.crew.cx.clone();
        let unprepared: Vec<_> =
            (0..cx.workers()).filter(|worker| !self.prepared.contains_key(worker)).collect();
        let mut failure = None;
        for (worker, answer) in self.ask(&unprepared, || Command::Prepare(output))? {
            match answer {
                Reply::Prepared(Ok(part)) => drop(self.prepared.insert(worker, part)),
                Reply::Prepared(Err(error)) => {
                    failure = failure.or(Some(error.into_error(worker / cx.settings.workers)))
                }
                _ => unreachable!("`Prepare` is answered by `Prepared`"),
            }
        }
        failure.map_or(Ok(()), Err)?;
        let parts = std::mem::take(&mut self.prepared).into_values().collect();
        let mut parts_of_node = cx.plan.parts[output].lock();
        let sink = parts_of_node.sink.as_mut().expect("the stage is an output");
        cx.guarded(output, || sink.commit(cx.batch.get(), parts))
    }

    /// Tells the sources that the closed batch is done with, and opens the next.
    pub fn commit(&mut self) -> Result<(), RunError> {
        let cx = &self.crew.cx;
        for feed in self.intake.feeds.iter().filter(|_| !self.tainted) {
            with_source(cx, feed.node, |source| {
                source.committed(cx.time());
                Ok(())
            })?;
        }
        self.intake.open_batch(cx);
        Ok(())
    }

    /// How many records the open batch has so far.
    pub fn records_read(&self) -> u64 {
        self.intake.records
    }

    /// How many bytes [`take_log`](Self::take_log) would give.
    pub fn log_size(&self) -> usize {
        self.intake.journal_size(Recovery::Log)
    }

    /// What receivers have given since the last call, to be written ahead.
    pub fn take_log(&mut self) -> NamedChanges {
        self.intake.take_journal(&self.crew.cx, Recovery::Log)
    }

    /// The next notice from a source or an operator.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.plan().notices.1.try_recv().ok()
    }

    /// Whether the job should stop gracefully: it was asked to, or [`take_halt`](Self::take_halt)
    /// has an error.
    pub fn wants_to_stop(&self) -> bool {
        self.intake.halt.is_some() || self.crew.cx.settings.control.is_stop_requested()
    }

    /// The error to end with once the input that was accepted has been output.
    pub fn take_halt(&mut self) -> Option<RunError> {
        self.intake.halt.take()
    }

    /// Tells sources to accept no more. What they have accepted can still be read.
    pub fn stop_sources(&mut self) -> Result<(), RunError> {
        if std::mem::replace(&mut self.intake.stopping, true) {
            return Ok(());
        }
        self.intake.feeds.iter().try_for_each(|feed| {
            with_source(&self.crew.cx, feed.node, |source| {
                source.stop();
                Ok(())
            })
        })
    }

    /// Stops the sources, and moves what they had accepted to [`take_log`](Self::take_log) unread.
    pub fn salvage(&mut self) -> Result<(), RunError> {
        self.stop_sources()?;
        self.intake.salvage(&self.crew.cx)
    }

    /// Ends the run, telling other processes of the error that ended it. Dropping it tells of none.
    pub fn fail(mut self, message: String, cause: Option<&RunError>) {
        self.crew.verdict = Some(Told::new(message, cause));
    }

    fn positions(&self) -> Result<NamedChanges, RunError> {
        let (cx, mut positions) = (&self.crew.cx, NamedChanges::new());
        for feed in self.intake.feeds.iter().filter(|_| cx.settings.durable) {
            let mut moved = Changes::default();
            with_source(cx, feed.node, |source| source.save(&mut moved))?;
            positions.extend(
                (!moved.is_empty()).then(|| (cx.plan.specs[feed.node].state_name(), moved)),
            );
        }
        Ok(positions)
    }

    /// Has every worker obey a command that is answered by `Done`, and sums the answers.
    fn run_everywhere(&mut self, command: impl Fn() -> Command) -> Result<Summary, RunError> {
        let cx = self.crew.cx.clone();
        let mut sum = Summary::default();
        sum.processes.resize(cx.workers() / cx.settings.workers, Default::default());
        for (worker, answer) in self.ask(&Vec::from_iter(0..cx.workers()), command)? {
            let Reply::Done { reports, changes } = answer else {
                unreachable!("the answer is `Done`")
            };
            let (records, busy) = &mut sum.processes[worker / cx.settings.workers];
            for report in reports {
                *records += if cx.plan.specs[report.id].role == Role::Source {
                    report.records_out
                } else {
                    0
                };
                *busy += report.busy;
                sum.stages.entry(report.id).or_default().absorb(&report);
            }
            for (node, changes) in changes.into_iter().filter(|(_, changes)| !changes.is_empty()) {
                sum.changes.entry(cx.plan.specs[node].state_name()).or_default().append(changes);
            }
        }
        Ok(sum)
    }

    fn ask(
        &mut self,
        workers: &[usize],
        command: impl Fn() -> Command,
    ) -> Result<BTreeMap<usize, Reply>, RunError> {
        for &worker in workers {
            self.crew
                .cx
                .mesh
                .send(worker, Channel::Command, command())
                .map_err(RunError::engine)?;
        }
        while self.answers.len() < workers.len() {
            self.work()?;
        }
        Ok(std::mem::take(&mut self.answers))
    }

    /// Obeys one of this worker's own commands, or else waits for another's reply.
    fn work(&mut self) -> Result<(), RunError> {
        self.crew.work()?;
        self.absorb_replies()
    }

    fn absorb_replies(&mut self) -> Result<(), RunError> {
        self.crew.check()?;
        let cx = &self.crew.cx;
        while let Some((worker, reply)) = cx.mesh.take(Channel::Reply) {
            match reply.unpack().map_err(RunError::engine)? {
                Reply::Read { task, records, held } => {
                    self.intake.split_read(cx, worker, task, records, held)?
                }
                Reply::Halt(node, record) => {
                    let (error, rereadable) =
                        (RunError::BadRecord(record), cx.plan.specs[node].rereadable);
                    if rereadable && (cx.settings.durable || self.intake.all_rereadable()) {
                        return Err(error);
                    }
                    self.tainted |= rereadable;
                    self.intake.halt.get_or_insert(error);
                }
                Reply::Notice(notice) => drop(cx.plan.notices.0.try_send(notice)),
                Reply::StopRequested => cx.settings.control.request_stop(),
                answer @ (Reply::Done { .. } | Reply::Prepared(_)) => {
                    drop(self.answers.insert(worker, answer))
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Summary {
    stages: BTreeMap<NodeId, StageReport>,
    processes: Vec<(u64, Duration)>,
    changes: NamedChanges,
}
