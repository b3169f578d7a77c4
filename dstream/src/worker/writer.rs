//! The half of a sink that runs on every worker.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::gathered::Gathered;
use super::services::Services;
use super::sink_context::{SinkContext, SinkLink};
use crate::batch::{Batch, Origin};
use crate::data::codec::ReadBack;
use crate::data::{CHUNK, Data};
use crate::error::{BoxError, Flow};
use crate::exchange::Packed;
use crate::graph::NodeId;

/// One worker's share of a [`Sink`](crate::Sink). It lives across batches.
pub trait SinkWriter<T, Part>: 'static {
    /// Takes a run of the open batch's records. Any that are left in `records` are dropped.
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError>;

    /// Takes the worker's whole share of a batch that was held for its turn. By default, that is
    /// written a chunk at a time, in the order of the input.
    fn write_all(&mut self, share: Gathered<T>) -> Result<(), BoxError> {
        let mut chunk = Vec::new();
        Gathered::each_run(vec![share], |origin, mut run| {
            while run.len() > 0 {
                chunk.clear();
                chunk.extend(run.by_ref().take(CHUNK));
                self.write(origin, &mut chunk)?;
            }
            Ok(())
        })
    }

    /// Ends this worker's share of the batch, even if it is empty.
    fn prepare(&mut self, batch: Batch) -> Result<Part, BoxError>;
}

impl<T: 'static> SinkWriter<T, Self> for Gathered<T> {
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        self.append(origin, records);
        Ok(())
    }

    fn write_all(&mut self, share: Self) -> Result<(), BoxError> {
        self.extend(share);
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Self, BoxError> {
        Ok(self.take())
    }
}

/// When a [`SinkWriter`] is given its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// While the batch is open. The writer must keep them out of sight, and out of memory.
    OnArrival,
    /// When it is the output's turn. Until then they are held, and count against the budget.
    InTurn,
}

/// One worker's instance of an output, whatever its types.
pub(super) trait OutputStage {
    fn prepare(&mut self, batch: Batch) -> Result<Packed, BoxError>;
    /// Frees the records that were kept for another attempt.
    fn release(&mut self);
}

type BoxWriter<T, Part> = Box<dyn SinkWriter<T, Part>>;
type MakeWriter<T, Part> = Box<dyn FnMut(SinkContext) -> Result<BoxWriter<T, Part>, BoxError>>;

pub(super) struct Writing<T, Part> {
    services: Services,
    link: SinkLink,
    make_writer: MakeWriter<T, Part>,
    /// It is taken out for use, so that one that fails is dropped.
    writer: Option<BoxWriter<T, Part>>,
    delivery: Delivery,
    footprint: fn(&T) -> Option<usize>,
    retries: bool,
    held: Gathered<T>,
    read_back: ReadBack,
}

impl<T: Data, Part: 'static> Writing<T, Part> {
    pub(super) fn new(
        services: &Services,
        node: NodeId,
        delivery: Delivery,
        footprint: fn(&T) -> Option<usize>,
        make_writer: MakeWriter<T, Part>,
    ) -> Self {
        Self {
            services: services.clone(),
            link: SinkLink::new(services, node),
            make_writer,
            writer: None,
            delivery,
            footprint,
            retries: services.plan.stage_of(node).retry.is_some(),
            held: Gathered::default(),
            read_back: ReadBack::default(),
        }
    }

    pub(super) fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>) -> Flow {
        if self.delivery == Delivery::InTurn || self.retries {
            self.services.budget.hold_weighing(chunk, self.footprint);
            self.held.append(origin, chunk);
        } else {
            let mut writer = self.take_writer()?;
            writer.write(origin, chunk)?;
            self.writer = Some(writer);
        }
        Ok(())
    }

    fn take_writer(&mut self) -> Result<BoxWriter<T, Part>, BoxError> {
        match self.writer.take() {
            Some(writer) => Ok(writer),
            None => (self.make_writer)(self.link.context.clone()),
        }
    }
}

impl<T: Data, Part> OutputStage for Writing<T, Part>
where
    Part: Serialize + DeserializeOwned + Send + 'static,
{
    fn prepare(&mut self, batch: Batch) -> Result<Packed, BoxError> {
        let mut writer = self.take_writer()?;
        writer.write_all(if self.retries { self.held.clone() } else { self.held.take() })?;
        let part = writer.prepare(batch)?;
        self.link.report_skipped()?;
        self.writer = Some(writer);
        Ok(self.services.mesh.pack_checked(0, part, &mut self.read_back)?)
    }

    fn release(&mut self) {
        if self.retries {
            self.held.take();
        }
    }
}
