//! Several streams as one.

use std::cell::RefCell;
use std::rc::Rc;

use crate::data::Data;
use crate::graph::{NodeSpec, Tap};
use crate::leader::NodeCode;
use crate::stream::DStream;

impl<T: Data> DStream<T> {
    /// The records of both streams, this one's first. They must have the same slide.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        self.union_all([other])
    }

    /// The records of this stream, then of each of the others. All must have the same slide.
    #[track_caller]
    pub fn union_all<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        // They are made first, since an iterator may add stages, which must come before this one.
        let others = Vec::from_iter(others);
        self.stage("union", |first| {
            let others: Vec<_> = others.into_iter().map(|other| first.bring_in(other)).collect();
            let parents = 1 + others.len();
            let code = NodeCode::new(move |assembly| {
                let out = Rc::new(RefCell::new(assembly.port::<T>(Tap::Main)));
                for parent in 0..parents {
                    let out = out.clone();
                    assembly.consume(parent, move |origin, chunk| {
                        out.borrow_mut().forward(&origin.under(parent as u64), chunk)
                    });
                }
            });
            first.add_node(&others, NodeSpec::passing(), code)
        })
    }
}
