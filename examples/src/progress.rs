use std::io::Write;
use std::time::Instant;

use microbeat::{Event, StreamingListener};

/// Keeps one line of the terminal up to date while a job drains.
pub(crate) struct Progress {
    began: Instant,
    committed: u64,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), committed: 0 }
    }
}

impl StreamingListener for Progress {
    fn on_event(&mut self, event: &Event) {
        let seconds = self.began.elapsed().as_secs_f64();
        let line = |records: u64| {
            format!("{records} records in {seconds:.1} s, {:.0} a second", records as f64 / seconds)
        };
        let text = match event {
            Event::Reading { records } => line(self.committed + records),
            Event::BatchCompleted(batch) => {
                self.committed += batch.records;
                line(self.committed)
            }
            // The line is cleared, since the batch is about to print.
            Event::BatchStarted(_) => String::new(),
            Event::StreamingStopped { .. } => line(self.committed) + "\n",
            _ => return,
        };
        let _ = write!(std::io::stderr(), "\r\x1b[K{text}");
    }
}
