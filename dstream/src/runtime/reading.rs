//! A source without its types: the planning half for worker 0, and the reading half for all.

use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;
use parking_lot::Mutex;

use super::mesh::{Mesh, Packed};
use super::{Assembly, Flow, Port, Rejects};
use crate::plan::{Parts, Tap};
use crate::source::Terms;
use crate::{
    Backlog, BoxError, Changes, Demand, Emitter, Origin, Source, SourceContext, SplitReader,
    Supply, codec,
};

pub(crate) fn source_parts<S: Source>(source: S) -> Parts {
    let source = Arc::new(Mutex::new(source));
    let planner = Box::new(Planner { source: source.clone(), started: false });
    let build = move |assembly: &mut Assembly<'_>| {
        let (mut reader, mut rejects) = (source.lock().reader(), Rejects::new(assembly));
        let (mut port, cx): (Port<S::Record>, _) = (assembly.port(Tap::Main), assembly.cx.clone());
        let read = move |origin: &Origin, split: Packed| {
            let mut split: S::Split = split.unpack()?;
            reader.read(
                &mut split,
                &mut Emitter { port: &mut port, origin, rejects: &mut rejects },
            )?;
            port.flush(origin)?;
            Ok(cx.mesh.pack(0, split)?)
        };
        assembly.instances.readers.insert(assembly.node, Box::new(read));
    };
    Parts { source: Some(planner), ..Parts::new(build) }
}

/// Reads a split, and packs it for its way back.
pub(super) trait ReadStage: FnMut(&Origin, Packed) -> Result<Packed, BoxError> {}
impl<F: FnMut(&Origin, Packed) -> Result<Packed, BoxError>> ReadStage for F {}

/// A split that was offered.
pub(crate) trait AnySplit {
    fn encode(&self) -> Result<Vec<u8>, BoxError>;
    fn pack(self: Box<Self>, mesh: &Mesh, to: usize) -> Result<Packed, BoxError>;
}

impl<S: serde::Serialize + Send + 'static> AnySplit for S {
    fn encode(&self) -> Result<Vec<u8>, BoxError> {
        Ok(codec::to_vec(self)?)
    }

    fn pack(self: Box<Self>, mesh: &Mesh, to: usize) -> Result<Packed, BoxError> {
        Ok(mesh.pack(to, *self)?)
    }
}

pub(super) type AnyOffer = crate::source::Offer<Box<dyn AnySplit>>;

/// See [`Source`].
pub(crate) trait AnySource: Send {
    fn restore(&mut self, saved: Option<&Changes>) -> Flow;
    fn start(&mut self, context: SourceContext) -> Flow;
    /// Offers made before an error still count.
    fn plan(
        &mut self,
        terms: Terms,
        poll: &mut Duration,
        offers: &mut Vec<AnyOffer>,
    ) -> Result<Supply, BoxError>;
    /// Returns the split's encoding, if that is wanted.
    fn split_read(&mut self, split: Packed, encode: bool) -> Result<Option<Vec<u8>>, BoxError>;
    fn seal(&mut self) -> Backlog;
    fn save(&mut self, changes: &mut Changes) -> Flow;
    fn committed(&mut self, time: Time);
    fn stop(&mut self);
}

struct Planner<S> {
    source: Arc<Mutex<S>>,
    started: bool,
}

impl<S: Source> AnySource for Planner<S> {
    fn restore(&mut self, saved: Option<&Changes>) -> Flow {
        self.source.lock().restore(saved)
    }

    fn start(&mut self, context: SourceContext) -> Flow {
        if std::mem::replace(&mut self.started, true) {
            Ok(())
        } else {
            self.source.lock().start(context)
        }
    }

    fn plan(
        &mut self,
        terms: Terms,
        poll: &mut Duration,
        offers: &mut Vec<AnyOffer>,
    ) -> Result<Supply, BoxError> {
        let mut demand = Demand { offers: Vec::new(), terms, poll };
        let supply = self.source.lock().plan(&mut demand);
        offers.extend(demand.offers.into_iter().map(|offer| AnyOffer {
            split: Box::new(offer.split),
            partition: offer.partition,
            worker: offer.worker,
        }));
        supply
    }

    fn split_read(&mut self, split: Packed, encode: bool) -> Result<Option<Vec<u8>>, BoxError> {
        let split: S::Split = split.unpack()?;
        let encoded = encode.then(|| split.encode()).transpose()?;
        self.source.lock().split_read(split);
        Ok(encoded)
    }

    fn seal(&mut self) -> Backlog {
        self.source.lock().seal()
    }

    fn save(&mut self, changes: &mut Changes) -> Flow {
        self.source.lock().save(changes)
    }

    fn committed(&mut self, time: Time) {
        self.source.lock().committed(time);
    }

    fn stop(&mut self) {
        self.source.lock().stop();
    }
}
