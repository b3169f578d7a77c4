//! Builds programs outside the checkout, the ways that users would.

use std::fs;
use std::process::Command;

use crate::error::Result;
use crate::metadata::{Package, packages};
use crate::process::{Run, cargo, root, target_dir};

const WORD_COUNT: &str = r#"
use microbeat::prelude::*;

fn main() -> Result<(), BoxError> {
    let server = std::net::TcpListener::bind("127.0.0.1:0")?;
    let ssc = StreamingContext::new(StreamingConf::new().drain(true), Duration::from_secs(3600))?;
    ssc.socket_text_stream("localhost", server.local_addr()?.port())
        .flat_map(|line| line.words())
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b)
        .print();
    ssc.start()?;
    std::io::Write::write_all(&mut server.accept()?.0, b"to be or not to be")?;
    Ok(ssc.await_termination()?)
}
"#;

/// Runs a cargo command on a new program with these dependencies, and returns what it prints.
fn in_new_crate(dependencies: &str, command: &str) -> Result<String> {
    let dir = tempfile::tempdir()?;
    let manifest = format!(
        "[package]\nname = 'outsider'\nedition = '2024'\n[[bin]]\nname = 'outsider'\npath = 'main.rs'\n[dependencies]\n{dependencies}\n"
    );
    fs::write(dir.path().join("Cargo.toml"), manifest)?;
    fs::write(dir.path().join("main.rs"), WORD_COUNT)?;
    cargo([command, "--quiet"])
        .current_dir(dir.path())
        .env("CARGO_TARGET_DIR", target_dir()?.join("outsider"))
        .read()
}

fn check_word_count(way: &str, dependencies: &str) -> Result {
    let output = in_new_crate(dependencies, "run")?;
    if !output.contains("(\"be\", 2)") {
        return Err(format!("word count from {way} printed {output:?}").into());
    }
    println!("word count runs from {way}");
    Ok(())
}

pub(crate) fn check() -> Result {
    check_git_url()?;
    check_packaged_crates()
}

/// A git URL gives the last commit, without the changes since.
fn check_git_url() -> Result {
    let git = format!("{{ git = 'file://{}' }}", root().display());
    check_word_count("a git URL", &format!("microbeat = {git}"))?;
    if in_new_crate(&format!("microbeat-timer = {git}"), "tree")?.contains("timely") {
        return Err("microbeat-timer pulls in timely".into());
    }
    Ok(())
}

fn check_packaged_crates() -> Result {
    let mut published = packages()?;
    published.retain(|package| package.is_published);
    let mut command = cargo(["package", "--quiet", "--no-verify", "--allow-dirty"]);
    for package in &published {
        command.args(["--package", &package.name]);
    }
    command.run()?;

    let unpacked = tempfile::tempdir()?;
    let mut dependency = String::new();
    let mut patches = String::new();
    for Package { name, .. } in published {
        let stem = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        Command::new("tar")
            .arg("xzf")
            .arg(target_dir()?.join(format!("package/{stem}.crate")))
            .current_dir(&unpacked)
            .run()?;
        let line = format!("{name} = {{ path = '{}' }}\n", unpacked.path().join(stem).display());
        if name == "microbeat" {
            dependency = line;
        } else {
            patches += &line;
        }
    }
    check_word_count("packaged crates", &format!("{dependency}[patch.crates-io]\n{patches}"))
}
