//! Crashes and failures at every step of the storage, against the output of an undisturbed run.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{Error, Storage};
use parking_lot::Mutex;

use crate::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// This step and all later ones fail, and deletions that were not yet durable are undone.
    Crash,
    /// This step fails, as on a full disk.
    Error,
}

#[derive(Default)]
pub(crate) struct Disk {
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    unsynced_deletions: Vec<(String, Vec<u8>)>,
    steps: u64,
    fault: Option<(u64, Fault)>,
    is_dead: bool,
    /// Chooses how much of a failed write is left.
    seed: u64,
}

#[derive(Default)]
pub(crate) struct Simulated(pub(crate) Mutex<Disk>);

impl Disk {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        let fault = self.fault.filter(|&(step, _)| step == self.steps).map(|(_, fault)| fault);
        if fault == Some(Fault::Crash) {
            self.is_dead = true;
            self.files.extend(self.unsynced_deletions.drain(..).step_by(2));
        }
        if self.is_dead || fault.is_some() {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }
}

impl Storage for Simulated {
    fn locate(&self, name: &str) -> String {
        format!("simulated/{name}")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut disk = self.0.lock();
        disk.step().map(|()| disk.files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut disk = self.0.lock();
        disk.step()
            .and_then(|()| disk.files.get(name).cloned().ok_or(io::ErrorKind::NotFound.into()))
    }

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut disk = self.0.lock();
        let (was_dead, outcome) = (disk.is_dead, disk.step());
        if disk.files.contains_key(name) {
            return outcome.and(Err(io::ErrorKind::AlreadyExists.into()));
        }
        let left = match disk.seed % 4 {
            _ if outcome.is_ok() => Some(content.len()),
            0 => None,
            1 => Some(content.len()),
            _ => Some(disk.seed as usize * 7919 % content.len()),
        };
        disk.files.extend(
            left.filter(|_| !was_dead).map(|length| (name.to_owned(), content[..length].to_vec())),
        );
        outcome.inspect(|()| disk.unsynced_deletions.clear())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.step()?;
        let file = disk.files.remove_entry(name).ok_or(io::ErrorKind::NotFound)?;
        disk.unsynced_deletions.push(file);
        Ok(())
    }
}

/// Enough for the log to be compacted.
const BATCHES: i64 = 68;

pub(crate) type Outputs = BTreeMap<i64, Vec<(u8, u64, u64)>>;

/// Runs from `now` up to the batch at `until` seconds, with every kind of state.
pub(crate) fn run(
    disk: &Arc<Simulated>,
    workers: usize,
    now: i64,
    until: i64,
    outputs: &Arc<Mutex<Outputs>>,
) -> Result<(), Error> {
    let job = TestJob::starting_at(conf(workers), SECOND, Time::from_millis(now * 1000))?;
    job.checkpoint_to(disk.clone())?;
    let pairs = job.rate_stream(3).map(|n| (n * n % 11, n));
    let tag =
        |kind: u8, pairs: &DStream<(u64, u64)>| pairs.map(move |(key, value)| (kind, key, value));
    let chained = pairs.map_with_state(|key, n, state: &mut State<u64>| {
        *state.get_or_default() = (*state.get_or_default() * 31 + n.unwrap_or(0)) % 1009;
        Some((*key, *state.get()?))
    });
    let all = tag(0, &chained.timeout(SECOND)).union_all(&[
        tag(1, &pairs.reduce_by_key_and_window(u64::max, 4 * SECOND, SECOND)),
        tag(2, &pairs.window(2 * SECOND, SECOND)),
        tag(
            3,
            &pairs.update_state_by_key(|_, new, n| {
                Some(n.unwrap_or(0) + new.len() as u64).filter(|n| n % 5 != 0)
            }),
        ),
    ]);
    let outputs = outputs.clone();
    all.foreach_batch(move |batch, mut records| {
        records.sort();
        let before = outputs.lock().insert(batch.time.as_millis() / 1000, records.clone());
        assert!(
            before.is_none_or(|before| batch.replayed && before == records),
            "{batch:?} was output twice"
        );
        Ok(())
    });
    job.start()?;
    job.advance((until - now) as usize)?;
    job.stop_now()
}

#[test]
fn a_fault_at_any_step_changes_no_output() {
    let expected = Arc::default();
    run(&Arc::default(), 1, 0, BATCHES, &expected).unwrap();
    // Compaction comes at the 64th batch. The faults strike a first start, and a restart before that.
    for (from, until) in [(0, 3), (61, 66)] {
        let (base, outputs_before) =
            (Arc::<Simulated>::default(), Arc::<Mutex<Outputs>>::default());
        (from > 0).then(|| run(&base, 2, 0, from, &outputs_before).unwrap());
        for (step, fault) in (1..).flat_map(|step| [(step, Fault::Crash), (step, Fault::Error)]) {
            let seed = step + u64::from(fault == Fault::Error);
            let disk = Arc::new(Simulated(Mutex::new(Disk {
                files: base.0.lock().files.clone(),
                fault: Some((step, fault)),
                seed,
                ..Disk::default()
            })));
            let outputs = Arc::new(Mutex::new(outputs_before.lock().clone()));
            if run(&disk, 1, from, until, &outputs).is_ok() {
                assert!(disk.0.lock().steps < step, "the fault at step {step} went unnoticed");
                assert!(from == 0 || disk.0.lock().files.len() < 10, "the log was not compacted");
                break;
            }
            let files = std::mem::take(&mut disk.0.lock().files);
            // A seal that is whole will be replayed, whether or not its write was acknowledged.
            let seals =
                files.values().filter(|file| is_whole(file)).filter_map(|file| sealed_second(file));
            let now = seals.chain(outputs.lock().keys().copied()).max().unwrap_or(0);
            let disk = Arc::new(Simulated(Mutex::new(Disk { files, ..Disk::default() })));
            run(&disk, 1 + step as usize % 2, now, until + 2, &outputs)
                .unwrap_or_else(|error| panic!("{fault:?} at step {step}: {error}"));
            assert!(
                outputs.lock().iter().eq(expected.lock().range(..=until + 2)),
                "{fault:?} at step {step} from batch {from}"
            );
        }
    }
}

pub(crate) const HEADER: usize = 36;

fn is_whole(file: &[u8]) -> bool {
    file.get(20..28).is_some_and(|length| {
        u64::from_le_bytes(length.try_into().unwrap()) as usize + HEADER == file.len()
    })
}

/// The rate source gives three records for each second that the clock moves, so the restarted clock
/// must begin at the last batch that has its records already.
fn sealed_second(file: &[u8]) -> Option<i64> {
    #[derive(serde::Deserialize)]
    enum Record {
        Seal { time: Time },
    }
    microbeat_dstream::codec::decode(&file[HEADER..])
        .ok()
        .map(|Record::Seal { time }| time.as_millis() / 1000)
}
