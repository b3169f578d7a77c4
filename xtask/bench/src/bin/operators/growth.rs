//! How time and memory grow from batches of a million records to ten million. Each run has a process
//! of its own, so that none finds memory that another has left with the allocator.

use std::process::Command;

use microbeat::prelude::*;

use crate::rig::{Input, Row, median};
use crate::{MILLION, io, pairs, rows, text, verdict, with_files};
use xtask_bench::peak_mb;

/// The first argument of such a process.
pub(crate) const ALONE: &str = "--alone";
/// A virtual machine is slow to give out memory that was not in use just before. So a run is repeated
/// at once, or whichever way came second would gain from the first.
const REPEATS: usize = 3;
/// A row that seems to grow too fast after the first round gets the rest, and all runs count.
const ROUNDS: [usize; 2] = [1, 4];
/// Two growths that differ by less than this cannot be told apart on a noisy machine.
const NOISE: f64 = 1.25;

/// One figure of each run, by way and by size.
#[derive(Default)]
struct Figure([[Vec<f64>; 2]; 2]);

impl Figure {
    fn medians(&self) -> [[f64; 2]; 2] {
        self.0.clone().map(|way| way.map(median))
    }

    /// The pipeline's growth as a multiple of the loop's.
    fn excess(&self) -> f64 {
        let [ours, theirs] = self.medians().map(|[small, large]| large / small);
        ours / theirs
    }
}

fn with_row<R>(row: usize, records: usize, then: impl FnOnce(Option<&Row<'_>>) -> R) -> R {
    let keys = Vec::from_iter((0..10_000).map(text));
    let input = Input { batches: 4, ..pairs(records, keys.len(), |n| keys[n as usize].clone()) };
    let operators = rows::all(&input);
    // Files take seconds to write, so only the rows that need them wait for that.
    let Some(row) = row.checked_sub(operators.len()) else { return then(operators.get(row)) };
    let (input, files) = with_files(input.clone());
    let mut connectors = io::sources(&input, &files).into_iter().chain(io::sinks(&input, &files));
    then(connectors.nth(row).as_ref())
}

/// Prints the time a record, and the most memory that the run added, the batch itself included.
pub(crate) fn run_alone(row: usize, way: usize, records: usize) -> Result<(), BoxError> {
    let before = peak_mb();
    let (nanoseconds, _) =
        with_row(row, records, |row| Some(row?.run(way))).ok_or("no such row")?;
    println!("{nanoseconds} {}", peak_mb() - before);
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
        let mut figures = [Figure::default(), Figure::default()];
        for rounds in ROUNDS {
            let round = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|run| [run; REPEATS]).concat();
            for (way, size) in round.repeat(rounds) {
                let run = measure(row, way, [MILLION, 10 * MILLION][size])?;
                figures.iter_mut().zip(run).for_each(|(all, new)| all.0[way][size].push(new));
            }
            if figures.iter().all(|figure| figure.excess() <= NOISE) {
                break;
            }
        }
        for (unit, figure) in ["ns a record", "MB"].into_iter().zip(figures) {
            let [[ours, ours_large], [theirs, theirs_large]] = figure.medians();
            let excess = figure.excess();
            println!(
                "| `{name}` at one and ten times the size, {unit} | {ours:.1}, {ours_large:.1} | A plain loop | {theirs:.1}, {theirs_large:.1} | {excess:.2}× its growth | ≤ {NOISE} | {} |",
                verdict(excess <= NOISE)
            );
        }
    }
    Ok(())
}
