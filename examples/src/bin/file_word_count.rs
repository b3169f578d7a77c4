//! Counts the words in each batch of lines from files.

use microbeat_examples::{SAMPLE_TEXT, run};

/// Counts the words in the files that are in DIR or arrive there
#[derive(clap::Args)]
struct Args {
    /// A directory or a glob pattern [default: built-in samples]
    dir: Option<std::path::PathBuf>,
}

fn main() -> std::process::ExitCode {
    run("file_word_count", |ssc, args: Args| {
        let counts = ssc
            .text_file_stream(ssc.dir_or(args.dir, SAMPLE_TEXT)?)
            .flat_map(|line| line.words())
            .map(|word| (word, 1u64))
            .reduce_by_key(|a, b| a + b);
        ssc.show(&counts);
        Ok(())
    })
}
