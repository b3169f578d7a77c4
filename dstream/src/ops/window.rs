//! The window that keeps records.

use std::collections::VecDeque;
use std::time::Duration;

use microbeat_clock::Time;

use super::panes::Panes;
use crate::plan::NodeId;
use crate::runtime::{Context, Flow, Operator, Port, Restore, Runs};
use crate::{Changes, DStream, Key, Origin, Storable};

struct Window<T> {
    node: NodeId,
    panes: Panes,
    open: Runs<T>,
    batches: VecDeque<(Time, Runs<T>)>,
    records: usize,
}

impl<T> Window<T> {
    fn add(&mut self, time: Time, batch: Runs<T>) {
        self.records += batch.len();
        self.batches.push_back((time, batch));
    }
}

impl<T: Storable> Operator<T> for Window<T> {
    type Out = T;

    fn push(&mut self, cx: &Context, origin: &Origin, chunk: &mut Vec<T>, _: &mut Port<T>) -> Flow {
        self.open.keep(cx, origin, chunk);
        Ok(())
    }

    fn close(&mut self, cx: &Context, out: &mut Port<T>) -> Flow {
        let (batch, horizon) = (std::mem::take(&mut self.open), self.panes.horizon(cx));
        if batch.len() > 0 && cx.time() > horizon {
            self.panes.store(cx, &batch)?;
            self.add(cx.time(), batch);
        }
        while let Some((_, expired)) = self.batches.pop_front_if(|(time, _)| *time <= horizon) {
            self.records -= expired.len();
        }
        for (time, batch) in self.batches.iter().filter(|_| cx.is_due(self.node)) {
            let rank = time.as_micros().abs_diff(i64::MIN);
            batch.0.iter().try_for_each(|(origin, run)| {
                out.give_all(&origin.under(rank), run.iter().cloned())
            })?;
        }
        Ok(())
    }

    fn restore(&mut self, cx: &Context, from: Restore<'_>) -> Flow {
        for ((time, _), batch) in self.panes.load(cx, from, |key| Panes::is_mine(cx, key))? {
            self.add(time, batch);
        }
        Ok(())
    }

    fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow {
        self.panes.save(cx, changes)
    }

    fn state_size(&self) -> usize {
        self.records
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
        self.unary(Panes::spec("window", length, slide), move |assembly| Window {
            node: assembly.node,
            panes: Panes::new(length, slide),
            open: Runs::default(),
            batches: VecDeque::new(),
            records: 0,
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
        self.window(length, slide).group_by_key().composed("group_by_key_and_window", self)
    }
}
