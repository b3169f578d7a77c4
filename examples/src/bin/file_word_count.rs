//! Counts the words in each batch of lines from files.

use microbeat_examples::{Place, SAMPLE_TEXT, run};

/// Counts the words in the files that are in DIR or arrive there
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
}

fn main() -> std::process::ExitCode {
    run("file_word_count", |ssc, args: Args| {
        let counts = ssc
            .lines_or(args.dir, SAMPLE_TEXT)?
            .flat_map(|line| line.words())
            .map(|word| (word, 1u64))
            .reduce_by_key(|a, b| a + b);
        ssc.show(&counts);
        Ok(())
    })
}
