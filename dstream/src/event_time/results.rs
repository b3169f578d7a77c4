use crate::stream::DStream;

/// The results of an event-time operator, and the records that came too late for it.
#[must_use = "a stream that reaches no output is not computed"]
pub struct EventResults<R, L> {
    pub(super) results: DStream<R>,
    pub(super) late: DStream<L>,
}

impl<R, L> EventResults<R, L> {
    /// The late records with their event times. They are counted and logged in any case.
    pub fn late(&self) -> DStream<L> {
        self.late.clone()
    }

    /// See [`DStream::named`].
    #[track_caller]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { results: self.results.named(name), ..self }
    }
}

impl<R, L> std::ops::Deref for EventResults<R, L> {
    type Target = DStream<R>;
    fn deref(&self) -> &DStream<R> {
        &self.results
    }
}

impl<R, L> From<EventResults<R, L>> for DStream<R> {
    fn from(results: EventResults<R, L>) -> Self {
        results.results
    }
}
