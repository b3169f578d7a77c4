//! Counts the words in each batch of lines from a socket. Try it against `nc -lk 9999`.

use microbeat_examples::{SAMPLE_TEXT, run};

/// Counts the words in each batch of lines from a socket
#[derive(clap::Args)]
struct Args {
    /// The server [default: a built-in one]
    #[arg(requires = "port")]
    host: Option<String>,
    port: Option<u16>,
}

fn main() -> std::process::ExitCode {
    run("network_word_count", |ssc, args: Args| {
        let (host, port) = ssc.server_or(args.host.zip(args.port), SAMPLE_TEXT)?;
        let counts = ssc
            .socket_text_stream(host, port)
            .flat_map(|line| line.words())
            .map(|word| (word, 1u64))
            .reduce_by_key(|a, b| a + b);
        ssc.show(&counts);
        Ok(())
    })
}
