//! Keeps a running total for each word. With `--checkpoint`, totals stay exact across a crash.

use microbeat::prelude::*;
use microbeat_examples::{Place, SAMPLE_TEXT, run};

/// Shows each word of a batch with its total so far
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
}

fn main() -> std::process::ExitCode {
    run("stateful_word_count", |ssc, args: Args| {
        let totals = ssc
            .lines_or(args.dir, SAMPLE_TEXT)?
            .flat_map(|line| line.words())
            .count_by_value()
            .map_with_state(|word, count, total: &mut State<u64>| {
                *total.get_or_default() += count?;
                Some((word.clone(), *total.get()?))
            });
        ssc.show(&totals);
        Ok(())
    })
}
