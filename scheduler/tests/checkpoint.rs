//! The checkpoint alone, against a fake graph and a storage in memory.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::{ManualClock, Time};
use microbeat_dstream::{
    Batch, Changes, Closed, Ending, Look, NamedChanges, Outline, Progress, Reading, Remains,
    Resume, Role, RunError, SealedInput, StageInfo, StateChanges, codec,
};
use microbeat_scheduler::{
    BatchGraph, Checkpoint, CheckpointError, Handle, JobScheduler, Options, SchedulerError, Stop,
    Storage,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;

const SECOND: Duration = Duration::from_secs(1);
const HEADER: usize = 36;

/// The checkpoint's files, and all that was done to the world outside the job.
#[derive(Default)]
struct World {
    files: Mutex<BTreeMap<String, Vec<u8>>>,
    story: Mutex<Vec<String>>,
    /// The write of this file stops halfway, and fails.
    tears: Mutex<Option<String>>,
}

#[derive(Deserialize)]
enum Record {
    Start(IgnoredAny),
    Input(IgnoredAny),
    Seal(IgnoredAny),
    Commit(IgnoredAny),
    Stop(IgnoredAny),
}

impl Storage for World {
    fn locate(&self, name: &str) -> String {
        format!("memory/{name}")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.lock().keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.files.lock().get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut files = self.files.lock();
        if files.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        if self.tears.lock().take_if(|torn| torn == name).is_some() {
            files.insert(name.to_owned(), content[..content.len() / 2].to_vec());
            return Err(io::ErrorKind::StorageFull.into());
        }
        files.insert(name.to_owned(), content.to_vec());
        let kind = match codec::decode(&content[HEADER..]) {
            Ok(Record::Start(_)) => "start",
            Ok(Record::Input(_)) => "input",
            Ok(Record::Seal(_)) => "seal",
            Ok(Record::Commit(_)) => "commit",
            Ok(Record::Stop(_)) => "stop",
            Err(_) => "snapshot",
        };
        self.story.lock().push(kind.to_owned());
        Ok(())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.files.lock().remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }
}

impl World {
    /// What has happened since the last call.
    fn story(&self) -> String {
        std::mem::take(&mut *self.story.lock()).join(", ")
    }

    /// Like `story`, with only the outputs.
    fn outputs(&self) -> Vec<String> {
        let mut story = std::mem::take(&mut *self.story.lock());
        story.retain(|event| event.contains('='));
        story
    }
}

fn log_file(number: u64) -> String {
    format!("{number:012}.log")
}

/// A graph that adds up numbers from a receiver, and the run that it is given.
///
/// It moves the clock itself, a second for each of `arrivals`, and then stops the run.
struct Adder {
    world: Arc<World>,
    clock: ManualClock,
    handle: Handle,
    interval: Duration,
    /// The name and the signature of the total.
    state: (&'static str, &'static str),
    discarded: Vec<String>,
    latest_output: Option<Time>,
    /// What is written ahead in each second. Zero stands for nothing.
    arrivals: VecDeque<u64>,
    /// What the receiver has accepted when the run ends.
    left_over: u64,
    after_output: Box<dyn FnMut() -> Result<(), RunError>>,
    numbers: Vec<u64>,
    total: u64,
    batch: Batch,
    was_read: bool,
}

fn adder(world: &Arc<World>, now: i64, arrivals: &[u64]) -> Adder {
    Adder {
        world: world.clone(),
        clock: ManualClock::new(Time::from_millis(now * 1000)),
        handle: Handle::default(),
        interval: SECOND,
        state: ("total", "sum"),
        discarded: Vec::new(),
        latest_output: None,
        arrivals: arrivals.iter().copied().collect(),
        left_over: 0,
        after_output: Box::new(|| Ok(())),
        numbers: Vec::new(),
        total: 0,
        batch: Batch::default(),
        was_read: false,
    }
}

fn to_log(number: u64) -> NamedChanges {
    if number == 0 {
        return NamedChanges::new();
    }
    let mut splits = Changes::default();
    splits.put(&number, &()).unwrap();
    [("numbers".to_owned(), splits)].into()
}

fn from_log(log: &NamedChanges) -> Vec<u64> {
    let splits = log.values().flat_map(|splits| splits.decode::<u64, ()>().unwrap());
    splits.map(|(number, ())| number).collect()
}

impl Adder {
    fn run(mut self) -> Result<(), SchedulerError> {
        let checkpoint = Checkpoint::open(self.world.clone(), Duration::ZERO)?;
        let checkpoint = checkpoint.discarding(self.discarded.clone());
        let mut options = Options::new(self.interval);
        options.clock = Arc::new(self.clock.clone());
        JobScheduler::with_handle(options, self.handle.clone()).run(&mut self, Some(checkpoint))
    }

    /// Runs until the first output has been shown, and fails before the commit.
    fn crash_after_output(mut self) {
        self.after_output =
            Box::new(|| Err(RunError::Failed { operator: "output".into(), cause: "crash".into() }));
        assert!(matches!(self.run(), Err(SchedulerError::Batch { .. })));
    }

    #[track_caller]
    fn refusal(self) -> CheckpointError {
        match self.run() {
            Err(SchedulerError::Checkpoint(error)) => error,
            other => panic!("the checkpoint did not fail: {other:?}"),
        }
    }
}

impl BatchGraph for Adder {
    fn open(&mut self) -> Result<Outline, RunError> {
        let output = StageInfo {
            id: 0,
            name: "output".into(),
            label: "output".into(),
            role: Role::Output,
            parents: Vec::new(),
            slide: self.interval,
            retry: None,
        };
        let signatures = [("numbers", "receiver"), self.state];
        Ok(Outline {
            stages: vec![output],
            signatures: signatures.map(|(name, kind)| (name.into(), kind.into())).into(),
            latest_output: self.latest_output,
            ..Outline::default()
        })
    }

    fn resume(&mut self, resume: Resume) -> Result<StateChanges, RunError> {
        let views = resume.state.owners.get(self.state.0);
        if let Some(stored) = views.and_then(|views| views.get("value")) {
            let [((), total)] = stored.decode().unwrap()[..] else { panic!("it is not merged") };
            self.total = total;
        }
        self.numbers = from_log(&resume.logged);
        Ok(StateChanges::new())
    }

    fn read(&mut self, look: Look) -> Result<Reading, RunError> {
        let mut reading = Reading::from(Progress::Idle);
        self.was_read = true;
        if look == Look::Quick {
            match self.arrivals.pop_front() {
                Some(number) => {
                    reading.log = to_log(number);
                    self.numbers.extend(from_log(&reading.log));
                    self.clock.advance(self.interval);
                }
                None => self.handle.stop(Stop::Now),
            }
        }
        Ok(reading)
    }

    fn close(&mut self, batch: Batch, replay: Option<SealedInput>) -> Result<Closed, RunError> {
        self.batch = batch;
        let was_read = std::mem::take(&mut self.was_read);
        let numbers = match replay {
            Some(input) => from_log(&input.splits),
            None if was_read => std::mem::take(&mut self.numbers),
            None => Vec::new(),
        };
        let mut changes = StateChanges::new();
        if !numbers.is_empty() {
            self.total += numbers.iter().sum::<u64>();
            let views = changes.entry(self.state.0.into()).or_default();
            views.entry("value".into()).or_default().put(&(), &self.total).unwrap();
        }
        Ok(Closed {
            outputs: vec![0],
            is_quiet: numbers.is_empty(),
            input: SealedInput { was_read, ..SealedInput::default() },
            changes,
            ..Closed::default()
        })
    }

    fn output(&mut self, _: usize) -> Result<(), RunError> {
        let second = self.batch.time.as_millis() / 1000;
        let again = if self.batch.replayed { " again" } else { "" };
        self.world.story.lock().push(format!("{second}s={}{again}", self.total));
        (self.after_output)()
    }

    fn commit(&mut self) -> Result<(), RunError> {
        self.world.story.lock().push("released".into());
        Ok(())
    }

    fn end(&mut self, _: Ending) -> Remains {
        Remains { log: to_log(self.left_over), error: None }
    }
}

/// A checkpoint with a total of 5 after the first second.
fn world_with_total() -> Arc<World> {
    let world = Arc::default();
    adder(&world, 0, &[5]).run().unwrap();
    world.story();
    world
}

#[test]
fn a_batch_is_sealed_before_its_output_and_committed_before_its_input_is_released() {
    let world = Arc::default();
    adder(&world, 0, &[5]).run().unwrap();
    assert_eq!(world.story(), "start, input, seal, 1s=5, commit, released, stop");
    adder(&world, 1, &[2]).run().unwrap();
    assert_eq!(world.story(), "start, input, seal, 2s=7, commit, released, stop");
}

#[test]
fn an_uncommitted_batch_is_replayed_until_it_is_committed() {
    let world = world_with_total();
    adder(&world, 1, &[2]).crash_after_output();
    assert_eq!(world.story(), "start, input, seal, 2s=7");
    adder(&world, 2, &[]).crash_after_output();
    assert_eq!(world.story(), "start, 2s=7 again");
    adder(&world, 2, &[]).run().unwrap();
    assert_eq!(world.story(), "start, 2s=7 again, commit, released, stop");
    adder(&world, 2, &[1]).run().unwrap();
    assert_eq!(world.outputs(), ["3s=8"]);
}

#[test]
fn input_that_was_written_ahead_goes_once_into_the_first_batch_that_reads() {
    let world = world_with_total();
    Adder { left_over: 100, ..adder(&world, 1, &[2]) }.crash_after_output();
    assert_eq!(world.story(), "start, input, seal, 2s=7, input");
    adder(&world, 4, &[]).run().unwrap();
    assert_eq!(world.outputs(), ["2s=7 again", "3s=7", "4s=7"]);
    adder(&world, 4, &[10]).crash_after_output();
    adder(&world, 5, &[0]).run().unwrap();
    adder(&world, 6, &[0]).run().unwrap();
    assert_eq!(world.outputs(), ["5s=117", "5s=117 again", "6s=117", "7s=117"]);
}

#[test]
fn an_idle_batch_leaves_no_trace_and_its_time_gets_no_input_after_a_crash() {
    let world = world_with_total();
    adder(&world, 1, &[0, 0]).run().unwrap();
    assert_eq!(world.story(), "start, 2s=5, released, 3s=5, released, stop");
    // A crash would have left no record of the stop.
    world.files.lock().pop_last();
    adder(&world, 3, &[2]).run().unwrap();
    assert_eq!(world.outputs(), ["2s=5", "3s=5", "4s=7"]);
}

#[test]
fn batch_times_go_on_when_the_clock_has_gone_back() {
    let world = Arc::default();
    adder(&world, 100, &[5]).run().unwrap();
    adder(&world, 0, &[1, 1]).run().unwrap();
    assert_eq!(world.outputs(), ["101s=5", "102s=6", "103s=7"]);
}

#[test]
fn compaction_bounds_the_files_and_keeps_the_state() {
    let world = Arc::<World>::default();
    adder(&world, 0, &[1; 100]).run().unwrap();
    assert_eq!(world.story().matches("snapshot").count(), 2);
    let names = world.list().unwrap();
    assert!(names[0].ends_with(".snapshot") && names.len() < 50, "{names:?}");
    adder(&world, 100, &[1]).run().unwrap();
    assert_eq!(world.outputs(), ["101s=101"]);
}

#[test]
fn compaction_keeps_input_that_no_batch_has_taken() {
    let world = Arc::<World>::default();
    adder(&world, 0, &[1; 41]).run().unwrap();
    Adder { left_over: 100, ..adder(&world, 41, &[1]) }.crash_after_output();
    world.story();
    adder(&world, 42, &[]).run().unwrap();
    assert_eq!(world.story(), "start, 42s=42 again, commit, snapshot, released, stop");
    adder(&world, 42, &[0]).run().unwrap();
    assert_eq!(world.outputs(), ["43s=142"]);
}

#[test]
fn a_torn_snapshot_is_passed_over() {
    let world = Arc::<World>::default();
    *world.tears.lock() = Some("000000000130.snapshot".into());
    assert!(matches!(adder(&world, 0, &[1; 50]).refusal(), CheckpointError::Io { .. }));
    assert_eq!(world.outputs().last().unwrap(), "43s=43");
    adder(&world, 43, &[1]).run().unwrap();
    assert_eq!(world.outputs(), ["44s=44"]);
    assert_eq!(world.list().unwrap().len(), 2);
}

#[test]
fn a_torn_last_record_counts_as_never_written() {
    let outputs_by_torn_record = [
        ("start", &["2s=15"][..]),
        ("input", &["2s=15"]),
        ("seal", &["2s=17"]),
        ("commit", &["2s=7", "2s=7 again", "3s=17"]),
        ("stop", &["2s=7", "3s=17"]),
    ];
    for (number, (record, expected)) in (6..).zip(outputs_by_torn_record) {
        let world = world_with_total();
        *world.tears.lock() = Some(log_file(number));
        assert!(matches!(adder(&world, 1, &[2]).refusal(), CheckpointError::Io { .. }));
        assert_eq!(world.list().unwrap().pop(), Some(log_file(number)), "{record}");
        adder(&world, 1, &[10]).run().unwrap();
        assert_eq!(world.outputs(), expected, "{record}");
    }
}

#[test]
fn a_torn_record_is_damage_if_a_later_one_or_a_sink_depends_on_it() {
    let world = world_with_total();
    world.files.lock().get_mut(&log_file(3)).unwrap().pop();
    let error = adder(&world, 1, &[]).refusal();
    assert!(matches!(error, CheckpointError::Damaged { file, .. } if file.ends_with("3.log")));

    world.files.lock().split_off(&log_file(4));
    let latest_output = Some(Time::from_millis(1000));
    let error = Adder { latest_output, ..adder(&world, 1, &[]) }.refusal();
    assert!(matches!(error, CheckpointError::Damaged { file, .. } if file.ends_with("3.log")));
    assert_eq!(world.story(), "");
}

#[test]
fn a_job_is_deposed_at_its_next_write_even_if_that_number_was_compacted_away() {
    for batches in [1, 50] {
        let world = world_with_total();
        let shared = world.clone();
        let mut first = adder(&world, 1, &[2, 1000]);
        first.after_output = Box::new(move || {
            adder(&shared, 2, &vec![1; batches]).run().unwrap();
            shared.story();
            Ok(())
        });
        assert!(matches!(first.refusal(), CheckpointError::Deposed { .. }));
        assert!(!world.story().contains("released"));
        adder(&world, 2 + batches as i64, &[0]).run().unwrap();
        assert_eq!(world.outputs(), [format!("{}s={}", 3 + batches, 7 + batches)]);
    }
}

#[test]
fn a_program_that_does_not_fit_is_refused_before_any_write() {
    let world = world_with_total();
    let before = world.files.lock().clone();
    let renamed = Adder { state: ("other", "sum"), ..adder(&world, 1, &[1]) };
    assert!(matches!(renamed.refusal(), CheckpointError::NoOwner { name, .. } if name == "total"));
    let changed = Adder { state: ("total", "mean"), ..adder(&world, 1, &[1]) };
    assert!(
        matches!(changed.refusal(), CheckpointError::Changed { stored, .. } if stored == "sum")
    );
    let slower = Adder { interval: 2 * SECOND, ..adder(&world, 1, &[1]) };
    assert!(matches!(slower.refusal(), CheckpointError::Interval { stored: SECOND, .. }));
    assert_eq!(*world.files.lock(), before);
    assert_eq!(Checkpoint::stored_interval(&*world, Duration::ZERO).unwrap(), SECOND);
}

#[test]
fn state_that_holds_nothing_needs_no_owner() {
    let world = Arc::default();
    adder(&world, 0, &[0]).run().unwrap();
    Adder { state: ("total", "mean"), ..adder(&world, 1, &[0]) }.run().unwrap();
    Adder { state: ("other", "sum"), ..adder(&world, 2, &[1]) }.run().unwrap();
    assert_eq!(world.outputs(), ["1s=0", "2s=0", "3s=1"]);
}

#[test]
fn discarded_state_is_gone_for_good_once_a_run_has_started() {
    let world = world_with_total();
    let discarding = || Adder { discarded: vec!["total".into()], ..adder(&world, 1, &[]) };
    Adder { interval: 2 * SECOND, ..discarding() }.refusal();
    adder(&world, 1, &[0]).run().unwrap();
    discarding().run().unwrap();
    adder(&world, 2, &[1]).run().unwrap();
    assert_eq!(world.outputs(), ["2s=5", "3s=1"]);
}
