//! Checkpoints that were damaged, and one that an earlier release wrote.

use std::sync::{Arc, LazyLock};

use microbeat::{CheckpointError, Error};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::simulation::{Outputs, run};
use crate::storage::{Files, HEADER, Simulated, fixture, format_version};
use crate::*;

/// What `simulation::run` left after 66 batches, in each format.
static VERSION_1: LazyLock<Files> = LazyLock::new(|| fixture("checkpoint-v1"));
static VERSION_2: LazyLock<Files> = LazyLock::new(|| {
    let disk = Arc::<Simulated>::default();
    run(&disk, 2, 0, 66, &Arc::default()).unwrap();
    assert!(disk.files().values().all(|file| format_version(file) == 2));
    disk.files()
});

fn go_on(files: Files) -> Result<Outputs, Error> {
    let outputs = Arc::<Mutex<Outputs>>::default();
    run(&Simulated::holding(files), 1, 66, 68, &outputs)?;
    Ok(outputs.lock().split_off(&67))
}

#[test]
fn a_checkpoint_of_each_format_opens_whole() {
    let undisturbed = Arc::<Mutex<Outputs>>::default();
    run(&Arc::default(), 1, 0, 68, &undisturbed).unwrap();
    let expected = undisturbed.lock().split_off(&67);
    assert_eq!(go_on(VERSION_1.clone()).unwrap(), expected);
    assert_eq!(go_on(VERSION_2.clone()).unwrap(), expected);
}

#[test]
fn damage_gives_the_exact_result_or_names_the_file() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 6] = [
        |f| f.clear(),
        |f| f.truncate(HEADER + 3),
        |f| f[9] ^= 1,
        |f| f[HEADER + 1] ^= 1,
        |f| f.fill(0),
        |f| f.push(0),
    ];
    for whole in [&*VERSION_1, &*VERSION_2] {
        let expected = go_on(whole.clone()).unwrap();
        let last = whole.keys().last().unwrap();
        for name in whole.keys() {
            for damage in damages {
                let mut files = whole.clone();
                damage(files.get_mut(name).unwrap());
                match go_on(files) {
                    Ok(outputs) => {
                        assert_eq!(name, last);
                        assert_eq!(outputs, expected);
                    }
                    Err(error) => assert_says(error, &[name]),
                }
            }
            if name != last {
                let mut files = whole.clone();
                files.remove(name);
                assert_says(go_on(files).unwrap_err(), &["is missing"]);
            }
        }
    }
}

#[test]
fn a_file_of_format_1_cannot_follow_one_of_format_2() {
    let mut files = VERSION_2.clone();
    let name = "000000000131.log";
    files.insert(name.to_owned(), VERSION_1[name].clone());
    assert_says(go_on(files).unwrap_err(), &[name, "older format"]);
}

#[test]
fn create_on_error_moves_an_unreadable_checkpoint_aside() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("000000000001.log"), "nonsense").unwrap();
    let start = |conf| {
        let job = resumed(conf, 7, dir.path());
        job.capture(&job.rate_stream(1));
        job.start()
    };
    assert!(matches!(
        start(conf(1)).unwrap_err().checkpoint_error(),
        Some(CheckpointError::Damaged { .. })
    ));
    start(conf(1).create_on_error(true)).unwrap();
    assert_eq!(contents(dir.path())["unreadable-7000-000000000001.log"], b"nonsense");
}

#[test]
fn create_on_error_covers_a_seal_that_was_cut_short_after_its_output() {
    let dir = tempfile::tempdir().unwrap();
    let out = tempfile::tempdir().unwrap();
    let start = |conf| {
        let job = resumed(conf, 0, dir.path());
        let numbers = job.rate_stream(1);
        numbers.save_as_text_files(out.path().join("numbers"));
        numbers.foreach_batch(|_, _| Err("crash".into()));
        job.start().map(|()| job)
    };
    start(conf(1)).unwrap().advance(1).unwrap_err();
    std::fs::write(dir.path().join("000000000002.log"), "MICRO").unwrap();
    assert_says(start(conf(1)).err().unwrap(), &["cut short", "create_on_error"]);
    start(conf(1).create_on_error(true)).unwrap();
    assert_eq!(contents(dir.path())["unreadable-0-000000000002.log"], b"MICRO");
}

/// The checksums are made right again, so that the damage reaches the decoders.
fn assert_no_panic_after_edits(mut files: Files, file: Index, edits: &[(Index, u8)]) {
    let chosen = file.index(files.len());
    let (header, body) = files.values_mut().nth(chosen).unwrap().split_at_mut(HEADER);
    for (at, byte) in edits {
        *at.get_mut(body) = *byte;
    }
    header[28..32].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let sum = crc32fast::hash(&header[..32]);
    header[32..].copy_from_slice(&sum.to_le_bytes());
    if let Err(error) = go_on(files) {
        assert!(!error.to_string().contains("panicked"), "{error}");
    }
}

fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec(any::<(Index, u8)>(), 1..4)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn fuzzed_files_of_format_1_never_panic(file in any::<Index>(), edits in edits()) {
        assert_no_panic_after_edits(VERSION_1.clone(), file, &edits);
    }

    #[test]
    fn fuzzed_files_of_format_2_never_panic(file in any::<Index>(), edits in edits()) {
        assert_no_panic_after_edits(VERSION_2.clone(), file, &edits);
    }
}
