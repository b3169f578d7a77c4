use std::cell::RefCell;
use std::rc::Rc;

use crate::plan::{Parts, Spec, Tap};
use crate::{DStream, Data};

impl<T: Data> DStream<T> {
    /// The records of both streams, this one's first. They must have the same slide.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        self.union_all([other])
    }

    /// The records of this stream, then of each of the others. All must have the same slide.
    #[track_caller]
    pub fn union_all<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parents = vec![self.edge];
        for other in others {
            if other.graph.is(&self.graph) {
                parents.push(other.edge);
            } else {
                self.graph.refuse("union", "its streams belong to different contexts");
            }
        }
        let count = parents.len();
        let parts = Parts::new(move |assembly| {
            let out = Rc::new(RefCell::new(assembly.port::<T>(Tap::Main)));
            for (parent, out) in std::iter::repeat_n(out, count).enumerate() {
                assembly.consume(parent, move |origin, chunk| {
                    out.borrow_mut().forward(&origin.under(parent as u64), chunk)
                });
            }
        });
        let node = self.graph.add(Spec { parents, ..Spec::new("union") }, parts);
        DStream::new(self.graph.clone(), node).sliding_by(self.slide)
    }
}
