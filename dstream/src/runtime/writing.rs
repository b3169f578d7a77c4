//! A sink without its types: the writing half for all workers, and the committing half for worker 0.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::mesh::Packed;
use super::{Assembly, Context, Flow};
use crate::plan::Parts;
use crate::{Batch, BoxError, Data, Delivery, Gathered, Origin, Sink, SinkContext, SinkWriter};

pub(crate) fn sink_parts<T: Data, S: Sink<T>>(sink: S) -> Parts {
    let sink = Arc::new(Mutex::new(sink));
    let committer = Box::new(Committer(sink.clone(), PhantomData));
    let build = move |assembly: &mut Assembly<'_>| {
        let retries = assembly.spec().retry.is_some();
        let stage =
            Writing { sink: sink.clone(), writer: None, held: Gathered::default(), retries };
        let (stage, cx) = (Rc::new(RefCell::new(stage)), assembly.cx.clone());
        assembly.instances.writers.insert(assembly.node, stage.clone());
        assembly.consume(0, move |origin, chunk| stage.borrow_mut().push(&cx, origin, chunk));
    };
    Parts { sink: Some(committer), ..Parts::new(build) }
}

pub(super) fn sink_context(cx: &Context) -> SinkContext {
    SinkContext {
        worker: cx.index(),
        run: cx.router.hash("run"),
        durable: cx.settings.durable,
        control: cx.settings.control.clone(),
    }
}

pub(super) trait WriteStage {
    fn prepare(&mut self, cx: &Context) -> Result<Packed, BoxError>;
    /// Frees the records that were kept for another attempt.
    fn release(&mut self);
}

struct Writing<T, S: Sink<T>> {
    sink: Arc<Mutex<S>>,
    writer: Option<Box<dyn SinkWriter<T, S::Part>>>,
    held: Gathered<T>,
    retries: bool,
}

impl<T: Data, S: Sink<T>> Writing<T, S> {
    /// Taken out for use, so that one that fails is dropped.
    fn take_writer(&mut self, cx: &Context) -> Result<Box<dyn SinkWriter<T, S::Part>>, BoxError> {
        match self.writer.take() {
            Some(writer) => Ok(writer),
            None => Ok(Box::new(self.sink.lock().writer(sink_context(cx))?)),
        }
    }

    fn push(&mut self, cx: &Context, origin: &Origin, chunk: &mut Vec<T>) -> Flow {
        if S::DELIVERY == Delivery::InTurn || self.retries {
            cx.hold(chunk);
            self.held.append(origin, chunk);
        } else {
            let mut writer = self.take_writer(cx)?;
            writer.write(origin, chunk)?;
            self.writer = Some(writer);
        }
        Ok(())
    }
}

impl<T: Data, S: Sink<T>> WriteStage for Writing<T, S> {
    fn prepare(&mut self, cx: &Context) -> Result<Packed, BoxError> {
        let mut writer = self.take_writer(cx)?;
        writer.write_all(if self.retries { self.held.clone() } else { self.held.take() })?;
        let part = writer.prepare(cx.batch.get())?;
        self.writer = Some(writer);
        Ok(cx.mesh.pack(0, part)?)
    }

    fn release(&mut self) {
        if self.retries {
            self.held.take();
        }
    }
}

/// See [`Sink`].
pub(crate) trait AnySink: Send {
    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError>;
    fn join(&mut self, context: SinkContext) -> Flow;
    fn commit(&mut self, batch: Batch, parts: Vec<Packed>) -> Flow;
}

struct Committer<T, S>(Arc<Mutex<S>>, PhantomData<fn(T)>);

impl<T, S: Sink<T>> AnySink for Committer<T, S> {
    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        self.0.lock().open(context)
    }

    fn join(&mut self, context: SinkContext) -> Flow {
        self.0.lock().join(context)
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Packed>) -> Flow {
        let parts = parts.into_iter().map(Packed::unpack).collect::<Result<_, _>>()?;
        self.0.lock().commit(batch, parts)
    }
}
