//! One worker: its instance of the plan, and how it obeys commands.

use std::rc::Rc;
use std::time::{Duration, Instant};

use microbeat_clock::Time;
use timely::communication::AllocatorBuilder;
use timely::communication::allocator::Allocator;

use super::mesh::{Channel, Mesh};
use super::operator::Instances;
use super::protocol::{Alarm, Command, Failure, Reply, Task};
use super::writing::sink_context;
use super::{Assembly, Context, Restore, Settings};
use crate::plan::{NodeId, Plan};
use crate::raw::send_blocks_home;
use crate::{Batch, Changes, Origin, RunError};

/// Enough commands to last until more have come over the network.
const PLENTY: usize = 10;
const ANSWER_DELAY: Duration = Duration::from_millis(2);
/// A split that takes this long may be busy allocating, and `send_blocks_home` is cheap beside it.
const SLOW_SPLIT: Duration = Duration::from_millis(1);

pub(super) struct Worker {
    instances: Instances,
    pub(super) cx: Rc<Context>,
    /// Whether outputs may still hold the previous batch for another attempt.
    outputs_hold_a_batch: bool,
    last_read_took: Duration,
}

impl Worker {
    /// Blocks until the other workers of this process have come this far.
    pub(super) fn new(builder: AllocatorBuilder, plan: Plan, settings: Settings) -> Self {
        let allocator = match builder {
            AllocatorBuilder::Process(threads) => Allocator::Process(threads.build()),
            AllocatorBuilder::Tcp(network) => Allocator::Tcp(network.build()),
            AllocatorBuilder::Thread(_) => Allocator::Thread(Default::default()),
        };
        let mesh = Mesh::new(allocator, settings.workers, settings.control.clone());
        let cx = Rc::new(Context::new(plan, settings, mesh));
        Self {
            instances: Instances::default(),
            cx,
            outputs_hold_a_batch: false,
            last_read_took: Duration::ZERO,
        }
    }

    /// The whole life of every worker but the first. Returns how the run ended.
    pub(super) fn serve(&mut self) -> Result<(), RunError> {
        let cx = self.cx.clone();
        let mut stop_passed_on = cx.mesh.local.contains(&0);
        let error = loop {
            let unheard = !stop_passed_on;
            let must_pass_on_stop = || unheard && cx.settings.control.is_stop_requested();
            let step = cx
                .mesh
                .wait(|| cx.mesh.has(Channel::Command) || must_pass_on_stop())
                .and_then(|()| {
                    if must_pass_on_stop() {
                        stop_passed_on = true;
                        self.reply(Reply::StopRequested)?;
                    }
                    self.obey_several()
                });
            if let Err(error) = step {
                break error;
            }
        };
        if !cx.mesh.has(Channel::Alarm) {
            let error = match error {
                RunError::Aborted if !cx.mesh.local.contains(&0) => RunError::PeerLost {
                    peer: format!("process {}", cx.index() / cx.settings.workers),
                    cause: "it was stopped at once".into(),
                },
                error => error,
            };
            // Worker 0 answers with the verdict, unless the run was aborted or it is out of reach.
            let _ = cx.mesh.send(0, Channel::Alarm, Alarm(Some(Failure::Here(error))));
            let _ = cx.mesh.wait(|| false);
        }
        match cx.mesh.take(Channel::Alarm).map(|(_, alarm)| alarm.unpack()) {
            Some(Ok(Alarm(failure))) => {
                failure.map_or(Ok(()), |failure| Err(failure.into_error(0)))
            }
            _ => cx.settings.control.check(),
        }
    }

    /// Goes on for a little while if plenty of work is waiting, so that answers leave together.
    fn obey_several(&mut self) -> Result<(), RunError> {
        let (cx, began) = (self.cx.clone(), Instant::now());
        cx.mesh.together(|| {
            while self.obey_next()?
                && cx.mesh.waiting(Channel::Command) >= PLENTY
                && began.elapsed() < ANSWER_DELAY
            {}
            Ok(())
        })
    }

    /// Obeys the oldest command that has arrived, and says whether there was one.
    pub(super) fn obey_next(&mut self) -> Result<bool, RunError> {
        let Some((_, command)) = self.cx.mesh.take(Channel::Command) else { return Ok(false) };
        let command = command.unpack().map_err(RunError::engine)?;
        if !matches!(command, Command::Prepare(_)) && std::mem::take(&mut self.outputs_hold_a_batch)
        {
            self.instances.writers.values().for_each(|writer| writer.borrow_mut().release());
        }
        let reply = match command {
            Command::Restore { zero, previous, state } => self.restore(zero, previous, &state)?,
            Command::Read(task) => {
                if self.last_read_took > SLOW_SPLIT {
                    send_blocks_home();
                }
                let (began, reply) = (Instant::now(), self.read(task)?);
                self.last_read_took = began.elapsed();
                reply
            }
            Command::Close { batch, was_read, waiting } => {
                self.cx.was_read.set(was_read);
                self.close(batch, waiting)?
            }
            Command::Prepare(node) => {
                self.outputs_hold_a_batch = true;
                let prepare = || self.instances.writers[&node].borrow_mut().prepare(&self.cx);
                Reply::Prepared(self.cx.guarded(node, prepare).map_err(Failure::Here))
            }
        };
        self.reply(reply).map(|()| true)
    }

    fn reply(&self, reply: Reply) -> Result<(), RunError> {
        self.cx.reply(reply).map_err(RunError::engine)
    }

    fn restore(
        &mut self,
        zero: Time,
        previous: Time,
        state: &[(NodeId, Changes)],
    ) -> Result<Reply, RunError> {
        let cx = &self.cx;
        cx.zero.set(zero);
        cx.batch.set(Batch::at(previous));
        for (node, _) in cx.plan.live().rev() {
            let mut assembly = Assembly { cx, node, instances: &mut self.instances };
            cx.guarded(node, || {
                let mut parts = cx.plan.parts[node].lock();
                (parts.build)(&mut assembly);
                let leads_another_process = cx.index() > 0 && cx.index() == cx.mesh.local.start;
                parts
                    .sink
                    .iter_mut()
                    .filter(|_| leads_another_process)
                    .try_for_each(|sink| sink.join(sink_context(cx)))
            })?;
        }
        let mut changes = Vec::new();
        for (node, operator) in self.instances.operators.iter().rev() {
            let (spec, mut rekeyed) = (&cx.plan.specs[*node], Changes::default());
            let stored = state.iter().find(|(owner, _)| owner == node).map(|(_, stored)| stored);
            let next = previous.floor(spec.slide, zero) + spec.slide;
            let from = Restore { stored, next, rekeyed: &mut rekeyed };
            cx.guarded(*node, || operator.borrow_mut().restore(cx, from))
                .map_err(|error| if stored.is_some() { error.in_state(spec) } else { error })?;
            changes.push((*node, rekeyed));
        }
        self.finish(changes)
    }

    fn read(&mut self, task: Task) -> Result<Reply, RunError> {
        let (cx, node) = (&self.cx, task.node);
        let read = self.instances.readers.get_mut(&node).expect("tasks are for live sources");
        let before = cx.report(node).records_out;
        cx.lane.set(Some((node, task.partition)));
        cx.place.borrow_mut().clear();
        cx.held.take();
        cx.split_bytes.take();
        let split = cx.guarded(node, || read(&Origin::new(task.sequence), task.split))?;
        cx.lane.set(None);
        let (records, (held_records, own_bytes)) =
            (cx.report(node).records_out - before, cx.held.get());
        // What held records own on the heap is unknown, so they stand for their share of the input.
        let share = (held_records as f64 / records.max(1) as f64).min(1.0);
        let held = own_bytes + (share * cx.split_bytes.get() as f64) as usize;
        Ok(Reply::Read { task: Task { split, ..task }, records, held })
    }

    fn close(&mut self, batch: Batch, waiting: Vec<(NodeId, Vec<u64>)>) -> Result<Reply, RunError> {
        let cx = &self.cx;
        cx.batch.set(batch);
        cx.waiting.replace(waiting);
        for (node, operator) in self.instances.operators.iter().rev() {
            if cx.is_due(cx.plan.specs[*node].parents[0].node) {
                cx.guarded(*node, || operator.borrow_mut().close(cx))?;
            }
        }
        cx.event_times.borrow_mut().retain(|(node, _), _| !cx.is_due(*node));
        self.finish(Vec::new())
    }

    /// Collects the changes of state and the figures since the last call.
    fn finish(&self, mut changes: Vec<(NodeId, Changes)>) -> Result<Reply, RunError> {
        let cx = &self.cx;
        for (node, operator) in &self.instances.operators {
            cx.report(*node).state_size = operator.borrow().state_size() as u64;
            if cx.settings.durable && cx.plan.specs[*node].stored.is_some() {
                let mut saved = Changes::default();
                cx.guarded(*node, || operator.borrow_mut().save(cx, &mut saved))?;
                changes.push((*node, saved));
            }
        }
        let report = |(id, _)| super::StageReport { id, ..std::mem::take(&mut *cx.report(id)) };
        Ok(Reply::Done { reports: cx.plan.live().map(report).collect(), changes })
    }
}
