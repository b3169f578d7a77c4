//! The project's tasks. Run `cargo xtask` for the list.

mod bench;
mod chaos;
mod error;
mod examples;
mod features;
mod kafka;
mod metadata;
mod outsider;
mod process;

use std::process::ExitCode;

use process::{Run, cargo};

const USAGE: &str = "\
usage: cargo xtask TASK

  example [NAME [ARGS]]     run an example, or list them
  cluster N NAME [ARGS]     run an example as N local processes
  conformance [FILE]        check recordings of Spark's answers
  chaos [KILLS [SEED]]      kill, freeze and cut off the examples, and check their output
  bench [GROUP..]           measure against the peers; `bench list` names the groups
  kafka-test [FILTER]       run the Kafka tests on three real brokers (needs Linux, a JDK and Maven)
  browser-test              check the dashboard (needs chromium and promtool)
  features                  check each crate and each feature alone
  layers                    check that crates depend only downward, and that modules form no cycle
  outsider                  build programs against a git URL and against packaged crates";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args[..] {
        ["example"] => examples::list(),
        ["example", name, ref args @ ..] => examples::run(name, args),
        ["cluster", processes, name, ref args @ ..] => examples::cluster(processes, name, args),
        ["conformance", ref args @ ..] => examples::run("conformance", args),
        ["chaos", ref args @ ..] => chaos::run(args),
        ["bench", ref groups @ ..] => bench::run(groups),
        ["kafka-test-offline", ref filter @ ..] => kafka::test_offline(filter),
        ["kafka-test", ref filter @ ..] => kafka::test(filter),
        ["browser-test"] => cargo(["test", "--workspace", "--test", "browser"]).run(),
        ["features"] => features::check(),
        ["layers"] => cargo(["run", "--quiet", "--package", "xtask-layers"]).run(),
        ["outsider"] => outsider::check(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error}");
            ExitCode::FAILURE
        }
    }
}
