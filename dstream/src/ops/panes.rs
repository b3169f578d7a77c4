//! How windows keep their content in a checkpoint: one entry for each batch and worker, written
//! once and removed when it leaves the window.

use std::collections::VecDeque;
use std::time::Duration;

use microbeat_clock::Time;
use serde::{Serialize, de::DeserializeOwned};

use crate::Changes;
use crate::plan::Spec;
use crate::runtime::{Context, Flow, Restore};

/// The batch time, and the worker that wrote the entry.
pub(super) type PaneKey = (Time, usize);

pub(super) struct Panes {
    pub(super) length: Duration,
    pub(super) slide: Duration,
    /// The entries that this worker must remove, oldest first.
    stored: VecDeque<PaneKey>,
    changes: Changes,
}

impl Panes {
    #[track_caller]
    pub(super) fn spec(kind: &'static str, length: Duration, slide: Duration) -> Spec {
        let signature =
            format!("{kind} of {} ms every {} ms", length.as_millis(), slide.as_millis());
        Spec { window: Some((length, slide)), ..Spec::new(kind).stored(signature) }
    }

    pub(super) fn new(length: Duration, slide: Duration) -> Self {
        Self { length, slide, stored: VecDeque::new(), changes: Changes::default() }
    }

    /// Batches at or before this time are in no window from now on.
    pub(super) fn horizon(&self, cx: &Context) -> Time {
        cx.time().ceil(self.slide, cx.zero.get()) - self.length
    }

    pub(super) fn store<C: Serialize + ?Sized>(&mut self, cx: &Context, content: &C) -> Flow {
        if cx.settings.durable {
            self.stored.push_back((cx.time(), cx.index()));
            self.changes.put(&(cx.time(), cx.index()), content)?;
        }
        Ok(())
    }

    pub(super) fn save(&mut self, cx: &Context, changes: &mut Changes) -> Flow {
        let horizon = self.horizon(cx);
        while let Some(key) = self.stored.pop_front_if(|(time, _)| *time <= horizon) {
            self.changes.remove(&key)?;
        }
        changes.append(std::mem::take(&mut self.changes));
        Ok(())
    }

    /// The stored entries that are `wanted`, oldest first.
    pub(super) fn load<C>(
        &mut self,
        cx: &Context,
        mut from: Restore<'_>,
        wanted: impl Fn(PaneKey) -> bool,
    ) -> Result<Vec<(PaneKey, C)>, crate::BoxError>
    where
        C: Serialize + DeserializeOwned,
    {
        let mut entries = Vec::new();
        from.load(|&key| wanted(key), |key, content| entries.push((key, content)))?;
        entries.sort_by_key(|(key, _)| *key);
        self.stored =
            entries.iter().map(|(key, _)| *key).filter(|&key| Self::is_mine(cx, key)).collect();
        Ok(entries)
    }

    pub(super) fn is_mine(cx: &Context, (_, writer): PaneKey) -> bool {
        writer % cx.workers() == cx.index()
    }
}
