//! Drives a durable engine as a scheduler would, with the checkpoint in memory.

use std::sync::mpsc::{self, Receiver};

use microbeat_dstream::*;

use crate::SECOND;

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

/// One run of a program that has one output and a batch interval of a second.
pub(crate) struct Driver<U> {
    pub(crate) engine: Engine,
    output: Receiver<Vec<U>>,
    pub(crate) stored: Stored,
    /// The encoded size of the last batch's changes of state.
    pub(crate) changed_bytes: usize,
    /// What each stage did in the last batch.
    pub(crate) reports: Vec<StageReport>,
}

impl<U: Storable> Driver<U> {
    pub(crate) fn start(
        mut stored: Stored,
        mut settings: Settings,
        program: impl FnOnce(&DStreamGraph) -> DStream<U>,
    ) -> Result<Self, RunError> {
        let graph = DStreamGraph::new(SECOND);
        let (sender, output) = mpsc::channel();
        program(&graph)
            .foreach_batch(move |_, records| sender.send(records).map_err(|_| "closed".into()));

        stored.runs += 1;
        settings.durable = true;
        settings.seed = stored.runs * 1000 + settings.workers as u64;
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
        Ok(Self { engine, output, stored, changed_bytes: 0, reports: Vec::new() })
    }

    /// The time of the next batch, unless that jumps others.
    pub(crate) fn next_time(&self) -> Time {
        self.stored.previous + SECOND
    }

    /// Runs and commits a batch of all that the sources offer.
    pub(crate) fn run(&mut self, batch: Batch) -> Result<Vec<U>, RunError> {
        let changes = self.seal_and_output(batch)?;
        Ok(self.commit(changes))
    }

    /// Runs and commits a batch without asking the sources.
    #[track_caller]
    pub(crate) fn run_unread(&mut self, batch: Batch) -> Vec<U> {
        let changes = self.close_and_output(batch, Vec::new()).unwrap();
        self.commit(changes)
    }

    /// Outputs a batch and does not commit it. Restart, and then `replay`.
    #[track_caller]
    pub(crate) fn run_uncommitted(&mut self, batch: Batch) -> Vec<U> {
        self.seal_and_output(batch).unwrap();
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

    fn seal_and_output(&mut self, batch: Batch) -> Result<StateChanges, RunError> {
        assert!(self.stored.sealed.is_none(), "the uncommitted batch must be replayed first");
        let mut logs = Vec::new();
        loop {
            let reading = self.engine.read(Look::Thorough)?;
            logs.push(reading.log);
            if reading.progress != Progress::Working {
                break;
            }
        }
        self.close_and_output(batch, logs)
    }

    fn close_and_output(
        &mut self,
        batch: Batch,
        mut logs: Vec<NamedChanges>,
    ) -> Result<StateChanges, RunError> {
        let mut closed = self.engine.close(batch, None)?;
        logs.push(std::mem::take(&mut closed.log));
        let mut input = std::mem::take(&mut closed.input);
        for (source, splits) in logs.into_iter().flatten() {
            input.splits.entry(source).or_default().append(splits);
        }
        self.stored.sealed = Some((batch.time, input));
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
