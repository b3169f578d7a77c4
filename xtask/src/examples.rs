use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::{
    Run, Running, cargo, free_ports, fresh_secret, metadata, peers, root, target_dir,
};

/// The package and the cargo target of every example.
fn all() -> Result<Vec<(String, serde_json::Value)>> {
    let metadata = metadata()?;
    let packages = metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|package| package["name"] != "xtask");
    let targets = packages.flat_map(|package| {
        let name = package["name"].as_str().unwrap_or_default();
        package["targets"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|target| (name.to_owned(), target.clone()))
    });
    Ok(targets
        .filter(|(_, target)| target["kind"][0] == "bin" || target["kind"][0] == "example")
        .collect())
}

pub(crate) fn list() -> Result {
    for (_, target) in all()? {
        let path = target["src_path"].as_str().unwrap_or_default();
        if !path.starts_with(&*root().join("examples/tools").to_string_lossy()) {
            let source = std::fs::read_to_string(path)?;
            let summary = source.lines().next().unwrap_or_default().trim_start_matches("//! ");
            println!("{:<21} {summary}", target["name"].as_str().unwrap_or_default());
        }
    }
    Ok(())
}

/// Builds an example for speed, with the features that it needs.
pub(crate) fn build(name: &str) -> Result<PathBuf> {
    let found = all()?.into_iter().find(|(_, target)| target["name"] == name);
    let (package, target) = found
        .ok_or_else(|| format!("there is no example {name:?}: `cargo xtask example` lists them"))?;
    let features: Vec<_> = target["required-features"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|feature| feature.as_str())
        .collect();
    let (flag, dir) = if target["kind"][0] == "bin" {
        ("--bin", "release")
    } else {
        ("--example", "release/examples")
    };
    cargo([
        "build",
        "--release",
        "--package",
        &package,
        flag,
        name,
        "--features",
        &features.join(","),
    ])
    .run()?;
    Ok(target_dir()?.join(dir).join(name))
}

/// The example takes this process's place, so that signals and the exit status are its own.
pub(crate) fn run(name: &str, args: &[&str]) -> Result {
    Err(Command::new(build(name)?).args(args).exec().into())
}

pub(crate) fn cluster(processes: &str, name: &str, args: &[&str]) -> Result {
    let processes = processes
        .parse()
        .ok()
        .filter(|count| (1..=64).contains(count))
        .ok_or("N must be from 1 to 64")?;
    let mut members = members(&build(name)?, processes, args);
    // Process 0 takes this process's place, and the others end with the job.
    let _others = members[1..].iter_mut().map(Run::start).collect::<Result<Vec<Running>>>()?;
    Err(members[0].exec().into())
}

/// The command of each process of a local cluster.
pub(crate) fn members(program: &Path, processes: usize, args: &[&str]) -> Vec<Command> {
    let (peers, secret) = (peers(&free_ports(processes)), fresh_secret());
    let member = |index: usize| {
        let mut command = Command::new(program);
        command
            .args(args)
            .args(["--peers", &peers, "--process", &index.to_string()])
            .env("MICROBEAT_SECRET", &secret);
        command
    };
    (0..processes).map(member).collect()
}
