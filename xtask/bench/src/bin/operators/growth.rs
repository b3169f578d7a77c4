//! How time and memory grow from batches of a million records to ten million. Each run has a process
//! of its own, so that none finds memory that another has left with the allocator.

use std::process::Command;

use microbeat::prelude::*;
use xtask_bench::peak_mb;

use crate::inputs::{MILLION, pairs, user};
use crate::io::{self, Corpus};
use crate::rig::{Input, Row, Way, median, verdict};
use crate::rows;

/// The first argument of such a process.
pub(crate) const ALONE: &str = "--alone";
const SMALL: usize = MILLION;
const LARGE: usize = 10 * MILLION;
/// A virtual machine is slow to give out memory that was not in use just before. So a run is repeated
/// at once, or whichever way came second would gain from the first.
const REPEATS: usize = 3;
/// A row that seems to grow too fast after one round gets this many more, and all runs count.
const EXTRA_ROUNDS: usize = 4;
/// Two growths that differ by less than this cannot be told apart on a noisy machine.
const NOISE: f64 = 1.25;

/// What one process measured.
struct Sample {
    way: Way,
    records: usize,
    nanos_per_record: f64,
    megabytes: f64,
}

/// The medians of one figure at both sizes.
struct Growth {
    small: f64,
    large: f64,
}

impl Growth {
    fn of(samples: &[Sample], way: Way, figure: fn(&Sample) -> f64) -> Self {
        let median_at = |records| {
            let alike =
                samples.iter().filter(|sample| sample.way == way && sample.records == records);
            median(alike.map(figure).collect())
        };
        Self { small: median_at(SMALL), large: median_at(LARGE) }
    }

    fn factor(&self) -> f64 {
        self.large / self.small
    }
}

struct Comparison {
    unit: &'static str,
    pipeline: Growth,
    plain_loop: Growth,
}

impl Comparison {
    fn of_time_and_memory(samples: &[Sample]) -> [Self; 2] {
        let compare = |unit, figure: fn(&Sample) -> f64| Self {
            unit,
            pipeline: Growth::of(samples, Way::Pipeline, figure),
            plain_loop: Growth::of(samples, Way::PlainLoop, figure),
        };
        [
            compare("ns a record", |sample| sample.nanos_per_record),
            compare("MB", |sample| sample.megabytes),
        ]
    }

    /// The pipeline's growth as a multiple of the loop's.
    fn excess(&self) -> f64 {
        self.pipeline.factor() / self.plain_loop.factor()
    }

    fn is_within_noise(&self) -> bool {
        self.excess() <= NOISE
    }

    fn print(&self, name: &str) {
        let Self { unit, pipeline, plain_loop } = self;
        println!(
            "| `{name}` at one and ten times the size, {unit} | {:.1}, {:.1} | A plain loop | {:.1}, {:.1} | {:.2}× its growth | ≤ {NOISE} | {} |",
            pipeline.small,
            pipeline.large,
            plain_loop.small,
            plain_loop.large,
            self.excess(),
            verdict(self.is_within_noise())
        );
    }
}

/// Calls `action` on the row of that number, if there is one, with batches of `records`.
fn with_row<R>(row: usize, records: usize, action: impl FnOnce(&Row<'_>) -> R) -> Option<R> {
    let keys: Vec<_> = (0..10_000).map(user).collect();
    let input = Input { batches: 4, ..pairs(records, keys.len(), |n| keys[n as usize].clone()) };
    let operators = rows::all(&input);
    if let Some(row) = operators.get(row) {
        return Some(action(row));
    }
    // Files take seconds to write, so only the rows that need them wait for that.
    let corpus = Corpus::of(input.clone());
    let mut connectors = io::sources(&corpus);
    connectors.extend(io::sinks(&corpus));
    connectors.get(row - operators.len()).map(action)
}

/// Prints the time a record, and the most memory that the run added, the batch itself included.
pub(crate) fn run_alone(row: usize, way: usize, records: usize) -> Result<(), BoxError> {
    let way = *Way::BOTH.get(way).ok_or("no such way")?;
    let before = peak_mb();
    let timing = with_row(row, records, |row| row.run(way)).ok_or("no such row")?;
    println!("{} {}", timing.nanos_per_record, peak_mb() - before);
    Ok(())
}

fn measure(row: usize, way: Way, records: usize) -> Result<Sample, BoxError> {
    let args = [row, way as usize, records].map(|number| number.to_string());
    let output = Command::new(std::env::current_exe()?).arg(ALONE).args(args).output()?;
    let (time, memory) = str::from_utf8(&output.stdout)?.split_once(' ').ok_or("a run failed")?;
    Ok(Sample { way, records, nanos_per_record: time.parse()?, megabytes: memory.trim().parse()? })
}

fn measure_round(row: usize, samples: &mut Vec<Sample>) -> Result<(), BoxError> {
    for records in [SMALL, LARGE] {
        for way in Way::BOTH {
            for _ in 0..REPEATS {
                samples.push(measure(row, way, records)?);
            }
        }
    }
    Ok(())
}

pub(crate) fn report(row_filter: &str) -> Result<(), BoxError> {
    let names = (0..).map_while(|row| with_row(row, 1, |row| row.name));
    for (row, name) in names.enumerate() {
        if !name.contains(row_filter) {
            continue;
        }
        let mut samples = Vec::new();
        measure_round(row, &mut samples)?;
        if !Comparison::of_time_and_memory(&samples).iter().all(Comparison::is_within_noise) {
            for _ in 0..EXTRA_ROUNDS {
                measure_round(row, &mut samples)?;
            }
        }
        for comparison in Comparison::of_time_and_memory(&samples) {
            comparison.print(name);
        }
    }
    Ok(())
}
