//! Drives a durable engine as a scheduler would, with the checkpoint in memory.

use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};

use microbeat_dstream::*;

use crate::{SECOND, second};

/// What a checkpoint would hold.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    /// The time of the last batch that was committed.
    previous: Time,
    state: StateChanges,
    /// A batch that was output and not committed.
    sealed: Option<(Time, SealedInput)>,
    /// How many engines have started on it. It seeds the next one.
    runs: u64,
}

impl Stored {
    fn apply(&mut self, changes: StateChanges) {
        for (owner, views) in changes {
            for (view, changes) in views {
                let stored = self.state.entry(owner.clone()).or_default().entry(view).or_default();
                *stored = Changes::merge(&[std::mem::take(stored), changes]).unwrap();
            }
        }
    }

    /// The encoded size of all state.
    pub(crate) fn size(&self) -> usize {
        size(&self.state)
    }
}

fn size(changes: &StateChanges) -> usize {
    let views = changes.values().flat_map(NamedChanges::values);
    views.filter(|view| !view.is_empty()).map(|view| codec::to_vec(view).unwrap().len()).sum()
}

type Pipeline<T, U> = Rc<dyn Fn(DStream<T>) -> DStream<U>>;

/// A pipeline from one queue to one output, with a batch interval of a second.
///
/// Each batch returns its output in the order that it came, or nothing if the output was not due.
pub(crate) struct Rig<T, U> {
    engine: Engine,
    pipeline: Pipeline<T, U>,
    queue: BatchQueue<T>,
    output: Receiver<Vec<U>>,
    stored: Stored,
    /// The encoded size of the last batch's changes of state.
    pub(crate) changed_bytes: usize,
    /// What each stage did in the last batch.
    pub(crate) reports: Vec<StageReport>,
}

impl<T: Storable, U: Storable> Rig<T, U> {
    pub(crate) fn new(
        workers: usize,
        pipeline: impl Fn(DStream<T>) -> DStream<U> + 'static,
    ) -> Self {
        Self::resume(Stored::default(), workers, pipeline).unwrap()
    }

    /// Starts `pipeline` on what another rig, with perhaps another program, has stored.
    pub(crate) fn resume(
        stored: Stored,
        workers: usize,
        pipeline: impl Fn(DStream<T>) -> DStream<U> + 'static,
    ) -> Result<Self, RunError> {
        Self::start(stored, workers, Rc::new(pipeline))
    }

    fn start(
        mut stored: Stored,
        workers: usize,
        pipeline: Pipeline<T, U>,
    ) -> Result<Self, RunError> {
        let graph = DStreamGraph::new(SECOND);
        let queue = BatchQueue::new();
        let (sender, output) = mpsc::channel();
        pipeline(graph.input(queue.clone()))
            .foreach_batch(move |_, records| sender.send(records).map_err(|_| "closed".into()));

        stored.runs += 1;
        let mut settings = Settings::new(workers);
        settings.durable = true;
        settings.seed = stored.runs * 1000 + workers as u64;
        let mut engine = Engine::new(&graph.freeze()?, settings, Peers::default())?;
        let outline = engine.open()?;
        stored.state.retain(|name, _| outline.signatures.contains_key(name));
        let changes = engine.resume(Resume {
            zero: Time::EPOCH,
            previous: stored.previous,
            state: StoredState { owners: stored.state.clone(), may_repeat_keys: false },
            logged: NamedChanges::new(),
            begins_with_replay: stored.sealed.is_some(),
        })?;
        for name in outline.signatures.into_keys() {
            stored.state.entry(name).or_default();
        }
        stored.apply(changes);
        Ok(Self { engine, pipeline, queue, output, stored, changed_bytes: 0, reports: Vec::new() })
    }

    /// Ends the run as a crash would.
    pub(crate) fn stop(self) -> Stored {
        self.stored
    }

    /// Ends the run as a crash would, and starts the same pipeline again with another seed.
    pub(crate) fn restart(&mut self, workers: usize) {
        *self = Self::start(self.stored.clone(), workers, self.pipeline.clone()).unwrap();
    }

    /// Runs and commits the next second's batch.
    #[track_caller]
    pub(crate) fn batch(&mut self, records: Vec<T>) -> Vec<U> {
        self.try_batch(records).unwrap()
    }

    pub(crate) fn try_batch(&mut self, records: Vec<T>) -> Result<Vec<U>, RunError> {
        let changes = self.seal_and_output(self.stored.previous + SECOND, records)?;
        Ok(self.commit(changes))
    }

    /// Like `batch`, at a second that may jump others.
    #[track_caller]
    pub(crate) fn batch_at(&mut self, time: usize, records: Vec<T>) -> Vec<U> {
        let changes = self.seal_and_output(second(time), records).unwrap();
        self.commit(changes)
    }

    /// Outputs the next second's batch and does not commit it. Restart, and then `replay`.
    #[track_caller]
    pub(crate) fn uncommitted_batch(&mut self, records: Vec<T>) -> Vec<U> {
        self.seal_and_output(self.stored.previous + SECOND, records).unwrap();
        self.output.try_recv().unwrap_or_default()
    }

    /// Runs and commits the batch that the last run left uncommitted.
    #[track_caller]
    pub(crate) fn replay(&mut self) -> Vec<U> {
        let (time, input) = self.stored.sealed.clone().expect("a batch is uncommitted");
        let mut batch = Batch::at(time);
        batch.replayed = true;
        let closed = self.engine.close(batch, Some(input)).unwrap();
        let changes = self.output(closed).unwrap();
        self.commit(changes)
    }

    fn seal_and_output(&mut self, time: Time, records: Vec<T>) -> Result<StateChanges, RunError> {
        assert!(self.stored.sealed.is_none(), "the uncommitted batch must be replayed first");
        assert!(self.queue.push(records).is_ok());
        let mut logs = Vec::new();
        loop {
            let reading = self.engine.read(Look::Thorough)?;
            logs.push(reading.log);
            if reading.progress != Progress::Working {
                break;
            }
        }
        let mut closed = self.engine.close(Batch::at(time), None)?;
        logs.push(std::mem::take(&mut closed.log));
        let mut input = std::mem::take(&mut closed.input);
        for (source, splits) in logs.into_iter().flatten() {
            input.splits.entry(source).or_default().append(splits);
        }
        self.stored.sealed = Some((time, input));
        self.stored.apply(std::mem::take(&mut closed.positions));
        self.output(closed)
    }

    fn output(&mut self, closed: Closed) -> Result<StateChanges, RunError> {
        for stage in closed.outputs {
            self.engine.output(stage)?;
        }
        self.changed_bytes = size(&closed.changes);
        self.reports = closed.stages;
        Ok(closed.changes)
    }

    fn commit(&mut self, changes: StateChanges) -> Vec<U> {
        let (time, _) = self.stored.sealed.take().expect("the batch was sealed");
        self.stored.previous = time;
        self.stored.apply(changes);
        self.engine.commit().unwrap();
        self.output.try_recv().unwrap_or_default()
    }
}
