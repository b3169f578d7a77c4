//! Checks each crate and each feature alone.
//!
//! A build of the whole workspace unites the features of all crates, and so hides one that is missing.

use crate::error::Result;
use crate::metadata::packages;
use crate::process::{Run, cargo};

pub(crate) fn check() -> Result {
    for package in packages()? {
        let name = package.name.as_str();
        step(&["clippy", "--package", name, "--no-default-features", "--", "-D", "warnings"])?;
        step(&["check", "--package", name])?;
        for feature in &package.features {
            if feature != "default" {
                step(&[
                    "check",
                    "--package",
                    name,
                    "--no-default-features",
                    "--features",
                    feature,
                ])?;
            }
        }
    }
    Ok(())
}

fn step(args: &[&str]) -> Result {
    println!("cargo {}", args.join(" "));
    cargo(args).run()
}
