//! The window that keeps records.

use std::rc::Rc;
use std::time::Duration;

use microbeat_clock::Time;

use crate::batch::Origin;
use crate::data::{Key, Storable};
use crate::error::Flow;
use crate::graph::NodeSpec;
use crate::state::{Pane, Panes};
use crate::stream::DStream;
use crate::worker::{Budget, Closing, Operator, Port, Run, Runs};

/// Batches at or before this time are in no window from now on.
pub(super) fn horizon(closing: &Closing<'_>, length: Duration, slide: Duration) -> Time {
    closing.time().ceil(slide, closing.zero) - length
}

struct Window<T> {
    length: Duration,
    slide: Duration,
    arrived: Runs<T>,
    batches: Panes<Run<T>>,
    budget: Rc<Budget>,
}

impl<T: Storable> Operator<T> for Window<T> {
    type Out = T;

    fn push(&mut self, origin: &Origin, chunk: &mut Vec<T>, _: &mut Port<T>) -> Flow {
        self.budget.hold(chunk);
        self.arrived.buffer(origin, &mut Vec::new()).append(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing<'_>, out: &mut Port<T>) -> Flow {
        let Runs(runs) = std::mem::take(&mut self.arrived);
        if !runs.is_empty() {
            self.batches.push(Pane { time: closing.time(), items: runs });
        }
        let horizon = horizon(closing, self.length, self.slide);
        while self.batches.pop_through(horizon).is_some() {}
        if !closing.is_due {
            return Ok(());
        }
        for batch in self.batches.all().iter() {
            for Run(origin, records) in &batch.items {
                out.give_all(&origin.at(batch.time), records.iter().cloned())?;
            }
        }
        Ok(())
    }
}

impl<T: Storable> DStream<T> {
    /// At each `slide`, all records of the batches at times in `(now - length, now]`.
    ///
    /// Both must be multiples of this stream's slide. Slides count from the time that the job first
    /// started, rounded down to the batch interval. This window keeps every record: where you can,
    /// use one that reduces.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ops/doctest.rs")); fn main() {
    /// let output = run(vec![vec![1], vec![2], vec![3], vec![4]], |n| n.window(secs(3), secs(2)));
    /// assert_eq!(output, [vec![1, 2], vec![2, 3, 4]]);
    /// # }
    /// ```
    #[track_caller]
    pub fn window(&self, length: Duration, slide: Duration) -> Self {
        let count_records =
            |runs: &[Run<T>]| runs.iter().map(|Run(_, records)| records.len()).sum();
        self.stage("window", |records| {
            let spec = NodeSpec::passing().with_window("window", length, slide);
            records.operator(spec, move |assembly| Window {
                length,
                slide,
                arrived: Runs::default(),
                batches: assembly.state.panes(count_records),
                budget: assembly.services.budget.clone(),
            })
        })
    }
}

impl<K: Key, V: Storable> DStream<(K, V)> {
    /// Each key in the [`window`](Self::window) with its values, in input order.
    #[track_caller]
    pub fn group_by_key_and_window(
        &self,
        length: Duration,
        slide: Duration,
    ) -> DStream<(K, Vec<V>)> {
        self.stage("group_by_key_and_window", |pairs| pairs.window(length, slide).group_by_key())
    }
}
