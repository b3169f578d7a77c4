//! The workers of one process, from their start to their end.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::error::RunError;
use crate::exchange::{self, Inbox, Network, NetworkThreads, Peers};
use crate::worker::{Alarm, Command, Failure, Program, RemoteError, Services, Settings, Worker};

pub(super) struct WorkerPool {
    /// The worker that runs on the caller's thread.
    pub(super) first: Worker,
    /// The error to tell the other workers of when the run ends.
    pub(super) verdict: Option<RemoteError>,
    /// It is dropped last, because those threads end only once this thread's worker is gone.
    _threads: Threads,
}

struct Threads {
    workers: Vec<JoinHandle<()>>,
    _network: NetworkThreads,
}

impl WorkerPool {
    pub(super) fn start(
        program: &Arc<Program>,
        settings: Settings,
        peers: Peers,
    ) -> Result<Self, RunError> {
        settings.control.begin_run();
        let Network { endpoints, threads: network } =
            exchange::connect(peers, settings.workers, &settings.control)
                .map_err(RunError::engine)?;
        let mut endpoints = endpoints.into_iter();
        let Some(own_endpoint) = endpoints.next() else {
            return Err(RunError::engine("there must be at least one worker"));
        };
        let mut workers = Vec::new();
        for (index, endpoint) in (1..).zip(endpoints) {
            let program = program.clone();
            let settings = settings.clone();
            // The first worker of each process reports how the run ended.
            let serve = move || drop(Worker::new(endpoint, program, settings).serve());
            let thread = thread::Builder::new().name(format!("microbeat-worker-{index}"));
            workers.push(thread.spawn(serve).map_err(RunError::engine)?);
        }
        Ok(Self {
            first: Worker::new(own_endpoint, program.clone(), settings),
            verdict: None,
            _threads: Threads { workers, _network: network },
        })
    }

    pub(super) fn services(&self) -> &Services {
        &self.first.services
    }

    pub(super) fn send(&self, worker: usize, command: Command) -> Result<(), RunError> {
        self.services().mesh.send(worker, Inbox::Command, command).map_err(RunError::engine)
    }

    /// Obeys one of worker 0's own commands, or else waits for a reply.
    pub(super) fn work(&mut self) -> Result<(), RunError> {
        let outcome = match self.first.obey_next() {
            Ok(true) => Ok(()),
            Ok(false) => {
                let mesh = &self.services().mesh;
                mesh.wait(|| mesh.has(Inbox::Reply))
            }
            Err(error) => Err(error),
        };
        // Another worker's failure is the cause of whatever it interrupted here.
        self.check()?;
        outcome
    }

    /// Fails if another worker has, or the run was aborted.
    pub(super) fn check(&self) -> Result<(), RunError> {
        let Services { settings, mesh, .. } = self.services();
        settings.control.check()?;
        let Some(parcel) = mesh.take(Inbox::Alarm) else { return Ok(()) };
        match parcel.body.unpack().map_err(RunError::engine)? {
            Alarm(Some(failure)) => Err(failure.into_error(mesh.process_of(parcel.from))),
            Alarm(None) => Err(RunError::Aborted),
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        let mesh = &self.services().mesh;
        if mesh.index == 0 {
            for worker in 1..mesh.workers {
                let alarm = Alarm(self.verdict.clone().map(Failure::Remote));
                mesh.send(worker, Inbox::Alarm, alarm).expect("text always encodes");
            }
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in self.workers.drain(..) {
            // It can panic only in a closure's destructor, which the panic hook has reported.
            let _ = thread.join();
        }
    }
}
