//! Where windows with fixed bounds lie, and the panes that they are made of.

use std::time::Duration;

use microbeat_clock::Time;

use super::calendar::Calendar;
use super::span::Span;
use crate::ops::common_divisor;

#[derive(Clone)]
pub(super) enum Grid {
    /// One window starts at `origin`.
    Regular {
        length: Duration,
        slide: Duration,
        origin: Time,
    },
    Calendar(Calendar),
}

impl Grid {
    /// The first window that ends after `time`, which is the first that is open under that watermark.
    pub(super) fn first_ending_after(&self, time: Time) -> Span {
        match self {
            &Self::Regular { length, slide, origin } => {
                let end = time.floor(slide, origin + length) + slide;
                Span { start: end - length, end }
            }
            Self::Calendar(calendar) => calendar.window_of(time),
        }
    }

    /// Where the window after `window` starts.
    pub(super) fn next_start(&self, window: Span) -> Time {
        match self {
            Self::Regular { slide, .. } => window.start + *slide,
            Self::Calendar(_) => window.end,
        }
    }

    /// Where the window before `window` ends.
    pub(super) fn previous_end(&self, window: Span) -> Time {
        match self {
            Self::Regular { slide, .. } => window.end - *slide,
            Self::Calendar(_) => window.start,
        }
    }

    /// The pane that `time` is in: the longest span around it that no window begins or ends within.
    pub(super) fn pane_of(&self, time: Time) -> Span {
        match self {
            &Self::Regular { length, slide, origin } => {
                let pane_length = common_divisor(length, slide);
                let start = time.floor(pane_length, origin);
                Span { start, end: start + pane_length }
            }
            Self::Calendar(calendar) => calendar.window_of(time),
        }
    }
}

/// Finds the panes of a stream's records. Most are in one of the last few, which it remembers.
#[derive(Clone)]
pub(super) struct PaneFinder {
    grid: Grid,
    recent: [Span; 2],
}

impl PaneFinder {
    pub(super) fn new(grid: Grid) -> Self {
        Self { grid, recent: [Span { start: Time::MIN, end: Time::MIN }; 2] }
    }

    /// The start of the pane that `time` is in.
    #[inline]
    pub(super) fn start_of(&mut self, time: Time) -> Time {
        let contains = |pane: Span| pane.start <= time && time < pane.end;
        if !contains(self.recent[0]) {
            let [newest, older] = self.recent;
            self.recent = [if contains(older) { older } else { self.grid.pane_of(time) }, newest];
        }
        self.recent[0].start
    }
}
