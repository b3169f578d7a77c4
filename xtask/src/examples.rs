//! Builds and runs the examples, and the programs that are inside `xtask/`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::error::Result;
use crate::metadata::{Program, packages};
use crate::process::{Run, cargo, free_ports, fresh_secret, peers, root, target_dir};

/// The features behind the flags that all examples share.
const SHARED_FEATURES: [&str; 2] = ["cluster", "ui"];

pub(crate) fn list() -> Result {
    for package in packages()? {
        for program in package.programs {
            if program.source.starts_with(root().join("xtask")) {
                continue;
            }
            let source = std::fs::read_to_string(&program.source)?;
            let summary = source.lines().next().unwrap_or_default().trim_start_matches("//! ");
            println!("{:<21} {summary}", program.name);
        }
    }
    Ok(())
}

struct Build {
    is_optimized: bool,
    /// Those of the examples' package.
    features: Vec<&'static str>,
}

impl Build {
    /// An example that feeds itself needs neither speed nor features, and so a newcomer's first
    /// command ends sooner.
    fn for_args(args: &[&str]) -> Self {
        if args.is_empty() && std::env::var_os("MICROBEAT_PEERS").is_none() {
            return Self { is_optimized: false, features: Vec::new() };
        }
        let mut build = Self::for_real_input();
        if args.iter().any(|arg| arg.starts_with("kafka://")) {
            build.features.push("kafka");
        }
        build
    }

    fn for_real_input() -> Self {
        Self { is_optimized: true, features: SHARED_FEATURES.to_vec() }
    }
}

/// Builds a program for speed, and returns its path.
pub(crate) fn build(name: &str) -> Result<PathBuf> {
    build_with(name, &Build::for_real_input())
}

fn build_with(name: &str, build: &Build) -> Result<PathBuf> {
    for package in packages()? {
        if let Some(program) = package.programs.iter().find(|program| program.name == name) {
            return build_in(&package.name, program, build);
        }
    }
    Err(format!("there is no example {name:?}: `cargo xtask example` lists them").into())
}

fn build_in(package: &str, program: &Program, build: &Build) -> Result<PathBuf> {
    let mut command = cargo(["build", "--package", package]);
    if build.is_optimized {
        command.arg("--release");
    }
    if package == "microbeat-examples" {
        // Its other default features are libraries that only one example needs.
        command.args(["--no-default-features", "--features", &build.features.join(",")]);
    }
    command.args(["--features", &program.required_features.join(",")]);

    let mut dir = target_dir()?.join(if build.is_optimized { "release" } else { "debug" });
    if program.is_binary {
        command.args(["--bin", &program.name]);
    } else {
        command.args(["--example", &program.name]);
        dir.push("examples");
    }
    command.run()?;
    Ok(dir.join(&program.name))
}

/// The example takes this process's place, so that signals and the exit status are its own.
pub(crate) fn run(name: &str, args: &[&str]) -> Result {
    Err(Command::new(build_with(name, &Build::for_args(args))?).args(args).exec().into())
}

pub(crate) fn cluster(processes: &str, name: &str, args: &[&str]) -> Result {
    let Ok(processes @ 1..=64) = processes.parse() else {
        return Err("N must be from 1 to 64".into());
    };
    let program = build_with(name, &Build::for_args(&[args, &["--peers"]].concat()))?;
    let peers = peers(&free_ports(processes));
    let secret = fresh_secret();
    let member = |index: usize| {
        let mut command = Command::new(&program);
        command
            .args(args)
            .args(["--peers", &peers, "--process", &index.to_string()])
            .env("MICROBEAT_SECRET", &secret);
        command
    };

    // Process 0 takes this process's place, and the others end with the job.
    let mut others = Vec::new();
    for index in 1..processes {
        others.push(member(index).start()?);
    }
    Err(member(0).exec().into())
}
