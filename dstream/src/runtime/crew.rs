//! The threads of one process, from their start to their end.

use std::rc::Rc;
use std::thread::{self, JoinHandle};

use timely::communication::allocator::zero_copy::initialize::CommsGuard;

use super::mesh::Channel;
use super::protocol::{Alarm, Failure, Told};
use super::worker::Worker;
use super::{Context, Peers, Settings, links};
use crate::{Plan, RunError};

pub(super) struct Crew {
    pub(super) cx: Rc<Context>,
    /// The worker that runs on the caller's thread.
    pub(super) first: Worker,
    /// The error to tell the other workers of when the run ends.
    pub(super) verdict: Option<Told>,
    /// Last, because threads end only once this thread's worker is gone.
    _others: Others,
}

struct Others {
    threads: Vec<JoinHandle<()>>,
    _network: Option<CommsGuard>,
}

impl Crew {
    pub(super) fn new(plan: &Plan, settings: Settings, peers: Peers) -> Result<Self, RunError> {
        let (builders, network) = links::connect(peers, &settings).map_err(RunError::engine)?;
        let mut builders = builders.into_iter();
        let own =
            builders.next().ok_or_else(|| RunError::engine("there must be at least one worker"))?;
        let spawn = |(index, builder)| {
            let (plan, settings) = (plan.clone(), settings.clone());
            // The first worker of each process reports how the run ended.
            let serve = move || drop(Worker::new(builder, plan, settings).serve());
            thread::Builder::new().name(format!("microbeat-worker-{index}")).spawn(serve)
        };
        let threads =
            (1..).zip(builders).map(spawn).collect::<Result<_, _>>().map_err(RunError::engine)?;
        let first = Worker::new(own, plan.clone(), settings);
        Ok(Self {
            cx: first.cx.clone(),
            first,
            verdict: None,
            _others: Others { threads, _network: network },
        })
    }

    /// Obeys one of worker 0's own commands, or else waits for a reply.
    pub(super) fn work(&mut self) -> Result<(), RunError> {
        let mesh = &self.cx.mesh;
        let outcome = match self.first.obey_next() {
            Ok(false) => mesh.wait(|| mesh.has(Channel::Reply)),
            obeyed => obeyed.map(drop),
        };
        // Another worker's failure is the cause of whatever it interrupted here.
        self.check().and(outcome)
    }

    /// Fails if another worker has, or the run was aborted.
    pub(super) fn check(&self) -> Result<(), RunError> {
        self.cx.settings.control.check()?;
        let Some((worker, alarm)) = self.cx.mesh.take(Channel::Alarm) else { return Ok(()) };
        let Alarm(failure) = alarm.unpack().map_err(RunError::engine)?;
        let process = worker / self.cx.settings.workers;
        Err(failure.map_or(RunError::Aborted, |failure| failure.into_error(process)))
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.cx.index() == 0 {
            for worker in 1..self.cx.workers() {
                let alarm = Alarm(self.verdict.clone().map(Failure::Told));
                self.cx.mesh.send(worker, Channel::Alarm, alarm).expect("text always encodes");
            }
        }
    }
}

impl Drop for Others {
    fn drop(&mut self) {
        // A worker's thread can panic only in a closure's destructor, which the hook has reported.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
