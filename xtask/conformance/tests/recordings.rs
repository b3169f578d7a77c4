//! The cases that come with the project.

use std::process::{Command, Output};

#[track_caller]
fn assert_all_pass(args: &[&str]) {
    let Output { status, stdout, stderr } =
        Command::new(env!("CARGO_BIN_EXE_conformance")).args(args).output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(0), "{text}");
    assert!(text.contains("146 passed, 0 failed"), "{text}");
    assert!(!text.contains("panicked"), "{text}");
}

#[test]
fn sparks_recorded_answers_hold() {
    assert_all_pass(&[]);
}

#[test]
fn sparks_recorded_answers_hold_across_restarts() {
    assert_all_pass(&["--restart"]);
}
