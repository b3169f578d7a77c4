use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::error::Result;
use crate::process::{Run, root, target_dir};

/// Fetches the jars of one profile of `kafka/pom.xml`, unless they are there.
pub(crate) fn jars(profile: &str) -> Result<PathBuf> {
    let dir = target_dir()?.join("jars").join(profile);
    if dir.exists() {
        return Ok(dir);
    }
    // A download that is interrupted must not look complete.
    let partial = dir.with_extension("partial");
    Command::new("mvn")
        .args(["--quiet", "--batch-mode", "dependency:copy-dependencies"])
        .args(["-DincludeScope=runtime", "-P", profile])
        .arg("--file")
        .arg(root().join("xtask/kafka/pom.xml"))
        .arg(format!("-DoutputDirectory={}", partial.display()))
        .stdout(std::io::stderr())
        .run()?;
    fs::rename(partial, &dir)?;
    Ok(dir)
}
