//! Counts the words in a sliding window.

use microbeat::prelude::*;
use microbeat_examples::{Place, SAMPLE_TEXT, duration, run};

/// Shows each word in the window with its count
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
    /// The length of the window [default: three slides]
    #[arg(long, value_name = "D", value_parser = duration)]
    window: Option<Duration>,
    /// The time between windows [default: the batch interval]
    #[arg(long, value_name = "D", value_parser = duration)]
    slide: Option<Duration>,
}

fn main() -> std::process::ExitCode {
    run("windowed_word_count", |ssc, args: Args| {
        let slide = args.slide.unwrap_or(ssc.batch_interval());
        let counts = ssc
            .lines_or(args.dir, SAMPLE_TEXT)?
            .flat_map(|line| line.words())
            .count_by_value_and_window(args.window.unwrap_or(slide.saturating_mul(3)), slide);
        ssc.show(&counts);
        Ok(())
    })
}
