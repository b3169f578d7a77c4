//! The examples that are put through faults.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Example {
    File,
    Stateful,
    Windowed,
    Events,
    Network,
}

impl Example {
    pub(super) const ALL: [Self; 5] =
        [Self::File, Self::Stateful, Self::Windowed, Self::Events, Self::Network];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::File => "file_word_count",
            Self::Stateful => "stateful_word_count",
            Self::Windowed => "windowed_word_count",
            Self::Events => "event_counts",
            Self::Network => "network_word_count",
        }
    }
}
