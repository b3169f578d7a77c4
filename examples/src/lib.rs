//! What all examples share: the command line, the way they end, and input for a run without any.

mod flags;
mod inputs;
mod progress;
mod self_fed;

use std::fmt::Debug;
use std::io::Write;
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, FromArgMatches};
use microbeat::output::TextLine;
use microbeat::prelude::*;

pub use flags::duration;
pub use inputs::Place;
pub use self_fed::SAMPLE_TEXT;

/// A context that was set up from the command line.
pub struct Example {
    ssc: StreamingContext,
    flags: flags::Flags,
    #[cfg(feature = "kafka")]
    name: &'static str,
}

/// Parses the command line, lets `build` add to the graph, and runs the job to its end.
pub fn run<A: Args>(
    name: &'static str,
    build: impl FnOnce(&Example, A) -> Result<(), BoxError>,
) -> ExitCode {
    init_logging();
    let matches =
        A::augment_args(flags::Flags::augment_args(clap::Command::new(name))).get_matches();
    let flags = flags::Flags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let args = A::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(error) = run_job(name, flags, args, build) else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "{name}: {error}");
    let is_usage = matches!(
        error.downcast_ref(),
        Some(microbeat::Error::Conf(_) | microbeat::Error::Graph(_))
    );
    ExitCode::from(if is_usage { 2 } else { 1 })
}

/// Logs in `env_logger`'s usual format. Its own timestamps would add a calendar library to the build.
fn init_logging() {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format(|out, record| {
            let now = humantime::format_rfc3339_seconds(SystemTime::now());
            let level = record.level();
            let style = out.default_level_style(level);
            writeln!(
                out,
                "[{now} {style}{level:<5}{style:#} {}] {}",
                record.target(),
                record.args()
            )
        })
        .init();
}

fn run_job<A>(
    name: &'static str,
    flags: flags::Flags,
    args: A,
    build: impl FnOnce(&Example, A) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let example = Example {
        ssc: flags.context(name)?,
        flags,
        #[cfg(feature = "kafka")]
        name,
    };
    build(&example, args)?;
    example.start()?;
    example.await_termination()?;
    Ok(())
}

impl Example {
    /// Whether `--out` was given.
    pub fn saves(&self) -> bool {
        self.flags.out.is_some()
    }

    /// Saves the stream under `--out`, or else prints it.
    #[track_caller]
    pub fn show<T: microbeat::Data + Debug + TextLine>(&self, stream: &DStream<T>) {
        match &self.flags.out {
            Some(prefix) => stream.save_as_text_files(prefix),
            None => stream.print(),
        };
    }
}

impl std::ops::Deref for Example {
    type Target = StreamingContext;
    fn deref(&self) -> &StreamingContext {
        &self.ssc
    }
}

/// Compiles and runs the code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/input.md")]
    struct Input;
    #[doc = include_str!("../../docs/recovery.md")]
    struct Recovery;
    #[doc = include_str!("../../docs/event-time.md")]
    struct EventTime;
    #[cfg(feature = "kafka-registry")]
    #[doc = include_str!("../../docs/kafka.md")]
    struct Kafka;
}
