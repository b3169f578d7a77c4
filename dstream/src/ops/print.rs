//! The output that shows the first records of each batch.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write as _};

use crate::batch::{Batch, Origin};
use crate::data::Data;
use crate::error::BoxError;
use crate::leader::Sink;
use crate::stream::{DStream, Output};
use crate::worker::{Delivery, SinkContext, SinkWriter};

/// Both the sink and its writers. Each keeps one record more than it shows, to know if there are more.
struct Print {
    shown: usize,
    first: Vec<(Origin, String)>,
}

impl Print {
    fn keep_first(&mut self) {
        self.first.sort_by(|a, b| a.0.cmp(&b.0));
        self.first.truncate(self.shown.saturating_add(1));
    }
}

impl<T: Debug> Sink<T> for Print {
    type Part = Vec<(Origin, String)>;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn kind(&self) -> &'static str {
        "print"
    }

    fn writer(
        &mut self,
        _: SinkContext,
    ) -> Result<impl SinkWriter<T, Vec<(Origin, String)>> + use<T>, BoxError> {
        Ok(Self { shown: self.shown, first: Vec::new() })
    }

    fn commit(&mut self, batch: Batch, parts: Vec<Self::Part>) -> Result<(), BoxError> {
        self.first = parts.concat();
        self.keep_first();
        let rule = "-".repeat(43);
        let mut text = format!("{rule}\nTime: {}\n{rule}\n", batch.time);
        for (index, (_, record)) in self.first.iter().enumerate() {
            writeln!(text, "{}", if index < self.shown { record } else { "..." })?;
        }
        let written = writeln!(io::stdout().lock(), "{text}");
        Ok(written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })?)
    }
}

impl<T: Debug> SinkWriter<T, Vec<(Origin, String)>> for Print {
    fn write(&mut self, origin: &Origin, records: &mut Vec<T>) -> Result<(), BoxError> {
        if self.first.get(self.shown).is_none_or(|(last, _)| origin < last) {
            let first = records.iter().take(self.shown.saturating_add(1));
            self.first.extend(first.map(|record| (origin.clone(), format!("{record:?}"))));
            self.keep_first();
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Vec<(Origin, String)>, BoxError> {
        Ok(std::mem::take(&mut self.first))
    }
}

impl<T: Data> DStream<T> {
    /// Prints the time and the first ten records of each batch. If standard output is closed, the
    /// job stops with an error.
    #[track_caller]
    pub fn print(&self) -> Output
    where
        T: Debug,
    {
        self.print_first(10)
    }

    /// Like [`print`](Self::print), with up to `records` records.
    #[track_caller]
    pub fn print_first(&self, records: usize) -> Output
    where
        T: Debug,
    {
        self.output(Print { shown: records, first: Vec::new() })
    }
}
