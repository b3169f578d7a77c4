use super::Context;
use super::port::CHUNK;
use crate::Origin;

/// Records in runs of one [`Origin`], each in a small buffer of its own.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Runs<T>(pub(crate) Vec<(Origin, Vec<T>)>);

impl<T> Runs<T> {
    /// A run stops growing at this length, so that it is cheap to move and to free.
    const RUN: usize = 4 * CHUNK;

    /// The run that records from `origin` go on the end of. A new one is taken from `spare`.
    pub(crate) fn run(&mut self, origin: &Origin, spare: &mut Vec<Vec<T>>) -> &mut Vec<T> {
        if !self
            .0
            .last()
            .is_some_and(|(last, run)| last == origin && run.len() + CHUNK <= Self::RUN)
        {
            self.0.push((origin.clone(), spare.pop().unwrap_or_default()));
        }
        &mut self.0.last_mut().expect("there is a run").1
    }

    pub(crate) fn keep(&mut self, cx: &Context, origin: &Origin, chunk: &mut Vec<T>) {
        cx.hold(chunk);
        self.run(origin, &mut Vec::new()).append(chunk);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|(_, run)| run.len()).sum()
    }

    /// The runs of all parts, in the order of the input.
    pub(crate) fn merge(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut runs: Vec<_> = parts.into_iter().flat_map(|part| part.0).collect();
        runs.sort_by(|a, b| a.0.cmp(&b.0));
        Self(runs)
    }
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
