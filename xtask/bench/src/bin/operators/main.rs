//! Times every operator, source and sink beside a plain loop on one thread. Two arguments pick the
//! tables and the rows whose titles contain them.

#![allow(
    clippy::redundant_iter_cloned,
    clippy::iter_overeager_cloned,
    reason = "a loop owns its records, as an operator does"
)]

mod growth;
mod inputs;
mod io;
mod rig;
mod rows;

use microbeat::prelude::*;

use inputs::{MILLION, account, long_path, non_latin_user, pairs, user};
use io::Corpus;
use rig::{Input, Row, Times, median, verdict};

/// Prints rows, and remembers the share of its loop's speed that each reached.
struct Report {
    table_filter: String,
    row_filter: String,
    shares: Vec<f64>,
}

impl Report {
    /// The input is made only if the table is wanted.
    fn table<T>(
        &mut self,
        title: &str,
        input: impl FnOnce() -> T,
        rows: impl FnOnce(&T) -> Vec<Row<'_>>,
    ) {
        if !title.contains(&self.table_filter) {
            return;
        }
        for row in rows(&input()).iter().filter(|row| row.name.contains(&self.row_filter)) {
            let Times { pipeline, plain_loop } = row.median_times();
            let share = 100.0 * plain_loop / pipeline;
            println!(
                "| `{}`, {title}, ns a record | {pipeline:.1} | A plain loop | {plain_loop:.1} | {share:.0}% of its speed | | |",
                row.name
            );
            self.shares.push(share);
        }
    }
}

fn main() -> Result<(), BoxError> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, row, way, records] = &args[..]
        && flag == growth::ALONE
    {
        return growth::run_alone(row.parse()?, way.parse()?, records.parse()?);
    }
    let filter = |index: usize| args.get(index).cloned().unwrap_or_default();
    let mut report = Report { table_filter: filter(0), row_filter: filter(1), shares: Vec::new() };

    // Unless its title says otherwise, a table has this input.
    let usual = || pairs(MILLION, 10_000, user);
    report.table("Text", usual, rows::all);
    report.table("String", || pairs(MILLION, 10_000, |n| format!("user-{n}")), rows::all);
    report.table("integer", || pairs(MILLION, 10_000, |n| n), rows::all);
    report.table("struct", || pairs(MILLION, 10_000, account), rows::all);
    report.table("input", || Corpus::of(usual()), io::sources);
    report.table("output", || Corpus::of(usual()), io::sinks);
    report.table("one hot key", || pairs(MILLION, 1, user), rows::keyed);
    report.table("100 keys", || pairs(MILLION, 100, user), rows::keyed);
    report.table("1 M keys", || pairs(MILLION, MILLION, user), rows::keyed);
    report.table(
        "10 M keys, batches of 10 M",
        || pairs(10 * MILLION, 10 * MILLION, user),
        rows::keyed,
    );
    report.table("batches of 10 M", || pairs(10 * MILLION, 10_000, user), rows::keyed);
    report.table("long words", || pairs(MILLION, 10_000, long_path), rows::keyed);
    report.table("non-Latin", || pairs(MILLION, 10_000, non_latin_user), rows::keyed);
    let large_batch_shares = std::mem::take(&mut report.shares);

    report.table("2 workers", || Input { workers: 2, ..usual() }, rows::keyed);
    report.table("8 workers", || Input { workers: 8, ..usual() }, rows::keyed);
    report.table("batches of 10,000", || pairs(10_000, 1000, user), rows::keyed);
    report.table("batches of 10", || pairs(10, 10, user), |input| vec![rows::reduce(input)]);

    if !large_batch_shares.is_empty() {
        let rows = large_batch_shares.len();
        let median = median(large_batch_shares);
        println!(
            "| The median of the {rows} rows on large batches and one worker | | | | {median:.0}% | ≥ 60% | {} |",
            verdict(median >= 60.0)
        );
    }
    if "growth".contains(&report.table_filter) {
        growth::report(&report.row_filter)?;
    }
    Ok(())
}
