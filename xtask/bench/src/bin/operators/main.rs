//! Times every operator, source and sink beside a plain loop on one thread. Two arguments pick the
//! tables and the rows whose titles contain them.

#![allow(
    clippy::redundant_iter_cloned,
    clippy::iter_overeager_cloned,
    reason = "a loop owns its records, as an operator does"
)]

mod growth;
mod io;
mod rig;
mod rows;

use std::sync::Arc;

use microbeat::prelude::*;
use serde::{Deserialize, Serialize};

use rig::{Input, Row};

const MILLION: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Account {
    region: u16,
    number: u64,
}

/// A batch of `records` pairs over about `keys` keys, in no order, on one worker.
fn pairs<K>(records: usize, keys: usize, key: impl Fn(u64) -> K) -> Input<(K, u64)> {
    let scrambled =
        |n: usize| std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), n);
    let records: Vec<_> =
        (0..records).map(|n| (key(scrambled(n) % keys as u64), scrambled(n) >> 44)).collect();
    Input {
        batches: (4 * MILLION / records.len()).clamp(2, 5000),
        records: Arc::new(records),
        workers: 1,
    }
}

fn text(n: u64) -> Text {
    format!("user-{n}").into()
}

/// Prints rows, and remembers the share of its loop's speed that each reached.
struct Report {
    table: String,
    row: String,
    shares: Vec<f64>,
}

impl Report {
    fn table<T>(
        &mut self,
        title: &str,
        input: impl FnOnce() -> T,
        rows: impl FnOnce(&T) -> Vec<Row<'_>>,
    ) {
        if !title.contains(&self.table) {
            return;
        }
        for row in rows(&input()).iter().filter(|row| row.name.contains(&self.row)) {
            let [ours, by_hand] = row.race();
            let share = 100.0 * by_hand / ours;
            println!(
                "| `{}`, {title}, ns a record | {ours:.1} | A plain loop | {by_hand:.1} | {share:.0}% of its speed | | |",
                row.name
            );
            self.shares.push(share);
        }
    }
}

fn with_files(input: Input<(Text, u64)>) -> (Input<(Text, u64)>, io::Corpus) {
    let corpus = io::Corpus::of(&input).expect("a temporary directory can be written");
    (input, corpus)
}

fn main() -> Result<(), BoxError> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, row, way, records] = &args[..]
        && flag == growth::ALONE
    {
        return growth::run_alone(row.parse()?, way.parse()?, records.parse()?);
    }
    let wanted = |index: usize| args.get(index).cloned().unwrap_or_default();
    let mut report = Report { table: wanted(0), row: wanted(1), shares: Vec::new() };
    // Unless a title says otherwise: `Text` keys, 10,000 of them, batches of a million, one worker.
    let usual = || pairs(MILLION, 10_000, text);
    let account = |number| Account { region: number as u16 % 50, number };
    report.table("Text", usual, rows::all);
    report.table("String", || pairs(MILLION, 10_000, |n| format!("user-{n}")), rows::all);
    report.table("integer", || pairs(MILLION, 10_000, |n| n), rows::all);
    report.table("struct", || pairs(MILLION, 10_000, account), rows::all);
    report.table("input", || with_files(usual()), |(input, files)| io::sources(input, files));
    report.table("output", || with_files(usual()), |(input, files)| io::sinks(input, files));
    let path = |n| format!("/catalogue/garden/furniture/{n}").into();
    for (title, records, keys, key) in [
        ("one hot key", MILLION, 1, text as fn(u64) -> Text),
        ("100 keys", MILLION, 100, text),
        ("1 M keys", MILLION, MILLION, text),
        ("10 M keys, batches of 10 M", 10 * MILLION, 10 * MILLION, text),
        ("batches of 10 M", 10 * MILLION, 10_000, text),
        ("long words", MILLION, 10_000, path),
        ("non-Latin", MILLION, 10_000, |n| format!("用户{n}").into()),
    ] {
        report.table(title, || pairs(records, keys, key), rows::keyed);
    }
    let large = std::mem::take(&mut report.shares);
    report.table("2 workers", || Input { workers: 2, ..usual() }, rows::keyed);
    report.table("8 workers", || Input { workers: 8, ..usual() }, rows::keyed);
    report.table("batches of 10,000", || pairs(10_000, 1000, text), rows::keyed);
    report.table("batches of 10", || pairs(10, 10, text), |input| vec![rows::reduce(input)]);
    if let rows @ 1.. = large.len() {
        let median = rig::median(large);
        println!(
            "| The median of the {rows} rows on large batches and one worker | | | | {median:.0}% | ≥ 60% | {} |",
            verdict(median >= 60.0)
        );
    }
    if "growth".contains(&report.table) { growth::report(&report.row) } else { Ok(()) }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
