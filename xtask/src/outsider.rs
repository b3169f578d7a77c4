//! Builds programs outside the checkout, the ways that users would.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::process::{Run, cargo, root, target_dir};

const LOWER: [&str; 8] = [
    "microbeat-clock",
    "microbeat-timer",
    "microbeat-dstream",
    "microbeat-formats",
    "microbeat-files",
    "microbeat-live",
    "microbeat-kafka",
    "microbeat-scheduler",
];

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

fn counts_words(way: &str, dependencies: &str) -> Result {
    match in_new_crate(dependencies, "run")? {
        output if output.contains("(\"be\", 2)") => println!("word count runs from {way}"),
        output => return Err(format!("word count from {way} printed {output:?}").into()),
    }
    Ok(())
}

/// Goes by the last commit.
pub(crate) fn check() -> Result {
    let git = format!("{{ git = 'file://{}' }}", root().display());
    counts_words("a git URL", &format!("microbeat = {git}"))?;
    if in_new_crate(&format!("microbeat-timer = {git}"), "tree")?.contains("timely") {
        return Err("microbeat-timer pulls in timely".into());
    }

    let (unpacked, names) = (tempfile::tempdir()?, [&LOWER[..], &["microbeat"]].concat());
    cargo(["package", "--quiet", "--no-verify", "--allow-dirty"])
        .args(names.iter().flat_map(|name| ["--package", name]))
        .run()?;
    let mut lines = Vec::new();
    for name in names {
        let stem = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        Command::new("tar")
            .arg("xzf")
            .arg(target_dir()?.join(format!("package/{stem}.crate")))
            .current_dir(&unpacked)
            .run()?;
        lines.push(format!("{name} = {{ path = '{}' }}", unpacked.path().join(stem).display()));
    }
    counts_words(
        "packaged crates",
        &format!("{}\n[patch.crates-io]\n{}", lines[LOWER.len()], lines[..LOWER.len()].join("\n")),
    )
}
