//! Checkpoints that were damaged, and one that an earlier release wrote.

use std::path::Path;
use std::sync::Arc;

use microbeat::{CheckpointError, Error};
use parking_lot::Mutex;
use proptest::prelude::*;

use crate::new_code::contents;
use crate::simulation::{HEADER, Outputs, Simulated, run};
use crate::*;

/// What `simulation::run` left after 66 batches.
fn version_1() -> Arc<Simulated> {
    let disk = Arc::<Simulated>::default();
    disk.0.lock().files =
        contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/checkpoint-v1"));
    disk
}

fn go_on(disk: &Arc<Simulated>) -> Result<Outputs, Error> {
    let outputs = Arc::<Mutex<Outputs>>::default();
    run(disk, 1, 66, 68, &outputs).map(|()| outputs.lock().split_off(&67))
}

#[test]
fn a_checkpoint_of_format_version_1_opens_whole() {
    let undisturbed = Arc::<Mutex<Outputs>>::default();
    run(&Arc::default(), 1, 0, 68, &undisturbed).unwrap();
    assert_eq!(go_on(&version_1()).unwrap(), undisturbed.lock().split_off(&67));
}

#[test]
fn damage_gives_the_exact_result_or_names_the_file() {
    let (expected, names) =
        (go_on(&version_1()).unwrap(), Vec::from_iter(version_1().0.lock().files.keys().cloned()));
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 6] = [
        |f| f.clear(),
        |f| f.truncate(HEADER + 3),
        |f| f[9] ^= 1,
        |f| f[HEADER + 1] ^= 1,
        |f| f.fill(0),
        |f| f.push(0),
    ];
    for (name, damage) in names.iter().flat_map(|name| damages.map(|damage| (name, damage))) {
        let disk = version_1();
        damage(disk.0.lock().files.get_mut(name).unwrap());
        match go_on(&disk) {
            Ok(outputs) => assert_eq!((&outputs, Some(name)), (&expected, names.last())),
            Err(error) => assert_says(error, &[name]),
        }
    }
    for name in &names[..names.len() - 1] {
        let disk = version_1();
        disk.0.lock().files.remove(name);
        assert_says(go_on(&disk).unwrap_err(), &["is missing"]);
    }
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
    let [dir, out] = [(); 2].map(|()| tempfile::tempdir().unwrap());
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

proptest! {
    #![proptest_config(seeded(600))]

    /// The checksums are made right again, so that the damage reaches the decoders.
    #[test]
    fn fuzzed_files_never_panic(file in any::<prop::sample::Index>(), edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let disk = version_1();
        {
            let files = &mut disk.0.lock().files;
            let chosen = file.index(files.len());
            let (header, body) = files.values_mut().nth(chosen).unwrap().split_at_mut(HEADER);
            edits.iter().for_each(|(at, byte)| *at.get_mut(body) = *byte);
            header[28..32].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
            let sum = crc32fast::hash(&header[..32]);
            header[32..].copy_from_slice(&sum.to_le_bytes());
        }
        let outcome = go_on(&disk).err().map(|error| error.to_string());
        prop_assert!(outcome.as_ref().is_none_or(|message| !message.contains("panicked")), "{outcome:?}");
    }
}
