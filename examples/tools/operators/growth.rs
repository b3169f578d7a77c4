//! How time and memory grow from batches of a million records to ten million. Each run has a process
//! of its own, so that none finds memory that another has left with the allocator.

use std::process::Command;

use microbeat::prelude::*;

use crate::rig::{Input, RUNS, Row, median};
use crate::{MILLION, io, pairs, rows, text, verdict, with_files};

/// The first argument of such a process.
pub(crate) const ALONE: &str = "--alone";
/// Two growths that differ by less than this cannot be told apart on a noisy machine.
const NOISE: f64 = 1.25;

fn with_row<R>(row: usize, records: usize, then: impl FnOnce(Option<&Row<'_>>) -> R) -> R {
    let input = Input { batches: 4, ..pairs(records, 10_000, text) };
    let operators = rows::all(&input);
    // Files take seconds to write, so only the rows that need them wait for that.
    let Some(row) = row.checked_sub(operators.len()) else { return then(operators.get(row)) };
    let (input, files) = with_files(input.clone());
    let mut connectors = io::sources(&input, &files).into_iter().chain(io::sinks(&input, &files));
    then(connectors.nth(row).as_ref())
}

/// Prints the time a record, and the process's peak memory, which includes the batch itself.
pub(crate) fn run_alone(row: usize, way: usize, records: usize) -> Result<(), BoxError> {
    let (nanoseconds, _) =
        with_row(row, records, |row| Some(row?.run(way))).ok_or("no such row")?;
    println!("{nanoseconds} {}", crate::measure::peak_mb());
    Ok(())
}

fn measure(row: usize, way: usize, records: usize) -> Result<[f64; 2], BoxError> {
    let args = [row, way, records].map(|number| number.to_string());
    let output = Command::new(std::env::current_exe()?).arg(ALONE).args(args).output()?;
    let (time, memory) = str::from_utf8(&output.stdout)?.split_once(' ').ok_or("a run failed")?;
    Ok([time.parse()?, memory.trim().parse()?])
}

pub(crate) fn report(wanted: &str) -> Result<(), BoxError> {
    let names = (0..).map_while(|row| with_row(row, 1, |row| Some(row?.name)));
    for (row, name) in names.enumerate().filter(|(_, name)| name.contains(wanted)) {
        let mut growths: [[Vec<f64>; 2]; 2] = Default::default();
        for way in [0, 1].repeat(RUNS) {
            let (small, large) = (measure(row, way, MILLION)?, measure(row, way, 10 * MILLION)?);
            (0..2).for_each(|figure| growths[figure][way].push(large[figure] / small[figure]));
        }
        for (figure, growths) in ["time a record", "memory"].into_iter().zip(growths) {
            let [ours, by_hand] = growths.map(median);
            println!(
                "| `{name}` at ten times the size, growth of {figure} | {ours:.2} | A plain loop | {by_hand:.2} | {:.2}× | ≤ {NOISE} | {} |",
                ours / by_hand,
                verdict(ours / by_hand <= NOISE)
            );
        }
    }
    Ok(())
}
