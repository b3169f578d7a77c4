//! A [`Sink`] without its types.

use std::marker::PhantomData;
use std::sync::Arc;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::sink::{SavedBatch, Sink};
use crate::batch::Batch;
use crate::error::{BoxError, Flow};
use crate::exchange::Packed;
use crate::own_files::OwnFiles;
use crate::worker::SinkContext;

/// The half of a sink that runs on the leader. See [`Sink`] for the methods.
pub(super) trait Committer: Send + Sync {
    fn open(&self, context: SinkContext) -> Result<Option<Time>, BoxError>;
    fn last_saved(&self) -> Option<SavedBatch>;
    fn own_files(&self) -> Vec<OwnFiles>;
    fn commit(&self, batch: Batch, parts: Vec<Packed>) -> Flow;
}

/// A sink, which workers lock only to make their writers.
pub(super) struct SharedSink<T, S> {
    pub(super) sink: Mutex<S>,
    record: PhantomData<fn(T)>,
}

impl<T, S> SharedSink<T, S> {
    pub(super) fn new(sink: S) -> Arc<Self> {
        Arc::new(Self { sink: Mutex::new(sink), record: PhantomData })
    }
}

impl<T, S: Sink<T>> Committer for SharedSink<T, S> {
    fn open(&self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        self.sink.lock().open(context)
    }

    fn last_saved(&self) -> Option<SavedBatch> {
        self.sink.lock().last_saved()
    }

    fn own_files(&self) -> Vec<OwnFiles> {
        self.sink.lock().own_files()
    }

    fn commit(&self, batch: Batch, parts: Vec<Packed>) -> Flow {
        let parts = parts.into_iter().map(Packed::unpack).collect::<Result<_, _>>()?;
        self.sink.lock().commit(batch, parts)
    }
}
