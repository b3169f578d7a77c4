//! A checkpoint that release 0.1.0 wrote, with every kind of state, resumes to that release's output.
//!
//! Commit 1cf50f7 ran [`write_fixture`] to make `fixtures/checkpoint-v1-states` and the expected
//! output beside it. Neither is ever written again, so the job and its input must stay as they are.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use microbeat::input::Sender;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{
    Changes, Demand, Emitter, Error, Recovery, Source, SourceContext, SplitReader, Storable,
    Storage, Supply,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::storage::{Files, Simulated, every_fault, fixture, format_version, is_injected};

const SECOND: Duration = Duration::from_secs(1);

/// The second of the batch that the fixture has sealed and not committed.
const SEALED: i64 = 71;
/// The fixture has logged this second's queue and channel input, and no batch has taken it.
const LOGGED: i64 = SEALED + 1;
/// The expected output ends with this second, when all the fixture's windows have closed.
const LAST: i64 = 92;

/// A copy of the checkpoint that the release wrote.
fn released() -> Files {
    fixture("checkpoint-v1-states")
}

/// What the job's streams have output, over any number of runs: a line for each stream and second.
#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<BTreeMap<(i64, &'static str), String>>>);

impl Transcript {
    fn record<T: Storable + Debug + Ord>(&self, name: &'static str, stream: &DStream<T>) {
        let lines = self.0.clone();
        stream.foreach_batch(move |batch, mut records| {
            records.sort();
            let second = batch.time.as_millis() / 1000;
            let line = format!("{second} {name} {records:?}");
            if let Some(earlier) = lines.lock().insert((second, name), line.clone()) {
                assert!(batch.replayed, "output twice: {line}");
                assert_eq!(line, earlier, "a replay differs");
            }
            Ok(())
        });
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().values().cloned().collect()
    }

    /// Compares with what the release's undisturbed run gave for the seconds `SEALED..=until`.
    #[track_caller]
    fn assert_as_released(&self, until: i64) {
        let expected: Vec<_> = include_str!("../fixtures/checkpoint-v1-states.txt")
            .lines()
            .take_while(|line| second_of(line) <= until)
            .collect();
        let actual = self.lines();
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected);
        }
        assert_eq!(actual.len(), expected.len());
    }
}

fn second_of(line: &str) -> i64 {
    line.split(' ').next().unwrap().parse().unwrap()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Reading {
    sensor: u8,
    time: Time,
    number: u64,
}

/// A source with a position of its own, which gives six readings for each second of the clock.
struct Readings {
    next_second: i64,
    context: Option<SourceContext>,
}

fn readings_of(second: i64) -> impl Iterator<Item = Reading> {
    // Times are up to two seconds out of order, and a sensor often has two equal ones.
    const MILLIS_BEHIND: [i64; 6] = [0, 1500, 0, 2000, 500, 1500];
    (0..6).map(move |index: i64| {
        let number = second * 6 + index;
        // Sensors fall silent for some seconds at a time, which ends sessions and times state out.
        let sensor = (second / 3 + index % 2 * 2 + index / 4) % 7;
        let millis = second * 1000 - MILLIS_BEHIND[index as usize];
        Reading { sensor: sensor as u8, time: Time::from_millis(millis), number: number as u64 }
    })
}

impl Source for Readings {
    type Record = Reading;
    type Split = i64;

    fn kind(&self) -> &'static str {
        "readings"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Reread
    }

    fn reader(&self) -> impl SplitReader<i64, Reading> + use<> {
        |second: &mut i64, out: &mut Emitter<'_, Reading>| out.emit_all(readings_of(*second))
    }

    fn restore(&mut self, saved: Option<&Changes>) -> Result<(), BoxError> {
        if let Some(saved) = saved {
            for (_, next_second) in saved.decode::<String, i64>()? {
                self.next_second = next_second;
            }
        }
        Ok(())
    }

    fn start(&mut self, context: SourceContext) -> Result<(), BoxError> {
        self.context = Some(context);
        Ok(())
    }

    fn plan(&mut self, demand: &mut Demand<'_, i64>) -> Result<Supply, BoxError> {
        let now = self.context.as_ref().unwrap().clock().now();
        if demand.is_thorough() && Time::from_millis(self.next_second * 1000) <= now {
            demand.offer(self.next_second);
            self.next_second += 1;
        }
        Ok(Supply::Open)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        Ok(changes.put("next_second", &self.next_second)?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Site {
    region: String,
    rack: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct History {
    count: u64,
    latest: Vec<u64>,
    first_seen: Option<Time>,
}

/// Folds `number` into a digest that depends on the order of the numbers.
fn digest(so_far: u64, number: u64) -> u64 {
    (so_far * 31 + number) % 1009
}

fn add_keyed_state(pairs: &DStream<(u8, u64)>, transcript: &Transcript) {
    let digests = pairs.map_with_state(|key, number, state: &mut State<u64>| {
        let so_far = state.get_or_default();
        *so_far = digest(*so_far, number?);
        Some((*key, *so_far))
    });
    transcript.record("digests", &digests.named("digests"));

    let timing_out = pairs.map_with_state(|key, number, state: &mut State<u64>| match number {
        Some(number) => {
            *state.get_or_default() += number;
            None
        }
        None => Some((*key, *state.get()?)),
    });
    transcript.record("timeouts", &timing_out.timeout(4 * SECOND).named("timeouts"));

    let regions = LookupTable::reloading(5 * SECOND, || {
        Ok((0..7).map(|sensor: u8| (sensor, format!("r{}", sensor % 2))))
    });
    let histories = pairs
        .lookup(&regions)
        .filter_map(|(sensor, (number, region))| {
            Some((Site { region: region?, rack: sensor / 4 }, number))
        })
        .map_with_state(|_, number, state: &mut State<History>| {
            let time = state.time();
            let history = state.get_or_default();
            history.count += 1;
            history.first_seen.get_or_insert(time);
            history.latest.insert(0, number?);
            history.latest.truncate(2);
            None::<()>
        })
        .named("histories");
    let summaries = histories.state_snapshots().map(|(site, history)| {
        let first_seen = history.first_seen.map(Time::as_millis);
        (site.region, site.rack, history.count, history.latest, first_seen)
    });
    transcript.record("histories", &summaries);
}

fn add_windows(pairs: &DStream<(u8, u64)>, transcript: &Transcript) {
    let add = |a: u64, b: u64| a + b;
    let subtract = |a: u64, b: u64| a - b;

    // Grouping shows the order in which the window keeps its records.
    transcript.record("window", &pairs.window(10 * SECOND, 5 * SECOND).group_by_key());
    let sums = pairs.reduce_by_key_and_window(add, 10 * SECOND, SECOND).named("sums");
    transcript.record("sums", &sums);
    let inverse_sums = pairs
        .reduce_by_key_and_window_with_inverse(add, subtract, 9 * SECOND, SECOND)
        .named("inverse_sums");
    transcript.record("inverse_sums", &inverse_sums);

    // The fixture ends in the middle of a pane of these two.
    let paned_sums =
        pairs.reduce_by_key_and_window(add, 12 * SECOND, 4 * SECOND).named("paned_sums");
    transcript.record("paned_sums", &paned_sums);
    let paned_inverse_sums = pairs
        .reduce_by_key_and_window_with_inverse(add, subtract, 12 * SECOND, 4 * SECOND)
        .named("paned_inverse_sums");
    transcript.record("paned_inverse_sums", &paned_inverse_sums);

    let some = pairs.filter(|(_, number)| number % 5 < 2);
    transcript.record("count_by_window", &some.count_by_window(8 * SECOND, 2 * SECOND));
}

fn add_event_time(readings: &DStream<Reading>, transcript: &Transcript) {
    let events = readings
        .event_time(|reading| reading.time, 3 * SECOND)
        .map(|reading| (reading.sensor, reading.number));
    let add = |a: u64, b: u64| a + b;

    let tumbling = events.count_by_key(EventWindows::tumbling(10 * SECOND)).named("tumbling");
    let sliding =
        events.reduce_by_key(EventWindows::sliding(12 * SECOND, 4 * SECOND), add).named("sliding");
    let sessions = events.reduce_by_key(EventWindows::sessions(2 * SECOND), add).named("sessions");
    for (name, windows) in [("tumbling", tumbling), ("sliding", sliding), ("sessions", sessions)] {
        let results = windows.map(|(span, sensor, result)| {
            (span.start.as_millis(), span.end.as_millis(), sensor, result)
        });
        transcript.record(name, &results);
    }

    let left = events.filter(|(_, number)| number % 3 == 0);
    let right = events.filter(|(_, number)| number % 3 != 0);
    transcript.record("join_within", &left.join_within(&right, 3 * SECOND));
    transcript.record("dedup_within", &events.dedup_within(4 * SECOND));
}

/// The job that wrote the fixture, and the ends that its logged input is pushed into.
struct FixtureJob {
    job: TestJob,
    queue: BatchQueue<u64>,
    sender: Sender<String>,
    words: DStream<String>,
}

impl FixtureJob {
    fn new(
        storage: Arc<dyn Storage>,
        workers: usize,
        now: i64,
        transcript: &Transcript,
    ) -> Result<Self, Error> {
        let conf = StreamingConf::new().workers(workers);
        let job = TestJob::starting_at(conf, SECOND, Time::from_millis(now * 1000))?;
        job.checkpoint_to(storage)?;

        let readings = job.input(Readings { next_second: 1, context: None });
        let pairs = readings.map(|reading| (reading.sensor, reading.number));
        add_keyed_state(&pairs, transcript);
        add_windows(&pairs, transcript);
        add_event_time(&readings, transcript);

        // A key is removed whenever its digest is a multiple of seven.
        let numbers = job.rate_stream(3);
        let digests = numbers.key_by(|number| number * number % 11).update_state_by_key(
            |_, numbers, so_far| {
                let updated = numbers.into_iter().fold(so_far.unwrap_or(1), digest);
                if updated % 7 == 0 { None } else { Some(updated) }
            },
        );
        transcript.record("rate_stream", &numbers);
        transcript.record("update_state_by_key", &digests);

        let queue = BatchQueue::new();
        transcript.record("queue_stream", &job.queue_stream(&queue));
        let (sender, words) = job.channel_stream();
        transcript.record("channel_stream", &words);
        Ok(Self { job, queue, sender, words })
    }
}

/// Only a job that has stopped refuses input, and its next batch reports why it did.
fn push_input(queue: &BatchQueue<u64>, sender: &Sender<String>, second: i64) {
    let first = second as u64 * 10;
    let _ = queue.push((first..first + 4).collect());
    let _ = sender.send_all(vec![format!("a{second}"), format!("b{second}")]);
}

/// Resumes the fixture's job from `storage`, and stops it after the batch of the second `until`.
///
/// The sources go by the clock, so `now` must be the second of the last batch that `storage` has
/// sealed. That is [`SEALED`] for the fixture itself.
fn resume(
    storage: Arc<dyn Storage>,
    workers: usize,
    now: i64,
    until: i64,
    transcript: &Transcript,
) -> Result<(), Error> {
    let FixtureJob { job, queue, sender, .. } = FixtureJob::new(storage, workers, now, transcript)?;
    job.start()?;
    for second in now + 1..=until {
        if second != LOGGED {
            push_input(&queue, &sender, second);
        }
        job.advance(1)?;
    }
    job.stop_now()
}

#[test]
fn every_kind_of_released_state_resumes_on_any_number_of_workers() {
    for workers in [1, 2, 4] {
        let transcript = Transcript::default();
        resume(Simulated::holding(released()), workers, SEALED, LAST, &transcript).unwrap();
        transcript.assert_as_released(LAST);
    }
}

#[test]
fn released_state_survives_a_second_restart() {
    for (first_workers, second_workers, restart) in
        [(1, 4, LOGGED), (2, 1, LOGGED + 1), (4, 2, LOGGED + 3)]
    {
        let storage = Simulated::holding(released());
        let transcript = Transcript::default();
        resume(storage.clone(), first_workers, SEALED, restart, &transcript).unwrap();
        resume(storage, second_workers, restart, LAST, &transcript).unwrap();
        transcript.assert_as_released(LAST);
    }
}

#[test]
fn a_fault_at_any_step_of_the_migration_changes_no_output() {
    for (step, fault) in every_fault() {
        let storage = Simulated::failing(released(), step, fault);
        let transcript = Transcript::default();
        let workers = 1 + step as usize % 2;
        let Err(error) = resume(storage.clone(), workers, SEALED, LOGGED, &transcript) else {
            assert!(!storage.has_failed(), "the fault at step {step} went unnoticed");
            assert!(storage.files().values().all(|file| format_version(file) == 2));
            break;
        };
        assert!(is_injected(&error), "{fault:?} at step {step}: {error}");
        let now = storage.last_sealed_second().unwrap_or(SEALED);
        // Neighbouring steps leave much the same files, so only some wait for all windows to close.
        let until = if step % 8 == 0 { LAST } else { LOGGED + 1 };
        resume(Simulated::holding(storage.files()), 3 - workers, now, until, &transcript)
            .unwrap_or_else(|error| panic!("{fault:?} at step {step}: {error}"));
        transcript.assert_as_released(until);
    }
}

#[test]
#[ignore = "shows how the fixture was made, and writes such a checkpoint to target/tmp"]
fn write_fixture() {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR"));

    let transcript = Transcript::default();
    let undisturbed = FixtureJob::new(Arc::new(Simulated::default()), 1, 0, &transcript).unwrap();
    for second in 1..=LAST {
        push_input(&undisturbed.queue, &undisturbed.sender, second);
        undisturbed.job.advance(1).unwrap();
    }
    let mut lines = transcript.lines();
    lines.retain(|line| second_of(line) >= SEALED);
    fs::write(out.join("checkpoint-v1-states.txt"), lines.join("\n") + "\n").unwrap();

    let storage = Arc::new(Simulated::default());
    let FixtureJob { job, queue, sender, words } =
        FixtureJob::new(storage.clone(), 3, 0, &Transcript::default()).unwrap();
    let late_queue = queue.clone();
    let late_sender = sender.clone();
    words.foreach_batch(move |batch, _| {
        if batch.time < Time::from_millis(SEALED * 1000) {
            return Ok(());
        }
        push_input(&late_queue, &late_sender, LOGGED);
        Err("the batch stays uncommitted".into())
    });
    for second in 1..=SEALED {
        push_input(&queue, &sender, second);
        assert_eq!(job.advance(1).is_err(), second == SEALED);
    }
    let dir = out.join("checkpoint-v1-states");
    fs::create_dir(&dir).unwrap();
    for (name, content) in storage.files() {
        fs::write(dir.join(name), content).unwrap();
    }
}
