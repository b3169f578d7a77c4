//! Random pipelines under crashes and a changing number of workers, against an undisturbed run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use microbeat::Error;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use parking_lot::Mutex;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::storage::{Fault, Files, Simulated, is_injected};
use crate::*;

/// Runs with a mishap end at this second, and the last run at a later one.
const LAST_DISTURBED: i64 = 10;
const LAST: i64 = 12;

type Pair = (u64, u64);
type Table = LookupTable<u64, u64>;

#[derive(Clone, Copy, Debug)]
enum Step {
    Distinct,
    Sum,
    Group,
    OuterJoin,
    TopK,
    Repartition,
    NewKeys,
    Lookup,
    Window,
    WindowSum,
    Timeout,
    Snapshots,
    UpdateState,
    /// State on one key, which depends on the order of all records.
    Sequence,
}

fn chain(so_far: u64, value: u64) -> u64 {
    (so_far * 31 + value) % 1009
}

fn chain_state(key: &u64, value: Option<u64>, state: &mut State<u64>) -> Option<Pair> {
    let so_far = state.get_or_default();
    *so_far = chain(*so_far, value.unwrap_or(7));
    Some((*key, *so_far))
}

fn add_step(step: Step, pairs: &DStream<Pair>, name: String, table: &Table) -> DStream<Pair> {
    let add = |a, b| a + b;
    match step {
        Step::Distinct => pairs.map_values(|value| value % 5).distinct(),
        Step::Sum => pairs.reduce_by_key(add),
        Step::Group => pairs.group_by_key().map_values(|values| values.into_iter().fold(1, chain)),
        Step::OuterJoin => pairs
            .filter(|(_, value)| value % 2 == 0)
            .full_outer_join(&pairs.reduce_by_key(add))
            .map_values(|(left, right)| chain(left.unwrap_or(0), right.unwrap_or(0))),
        Step::TopK => pairs.top_k_by(5, |(_, a), (_, b)| (a % 2).cmp(&(b % 2))),
        Step::Repartition => pairs.repartition(2),
        Step::NewKeys => pairs.map(|(key, value)| (value % 7, value + key)),
        Step::Lookup => pairs.lookup(table).map_values(|(value, row)| value + row.unwrap_or(0)),
        Step::Window => pairs.window(2 * SECOND, SECOND).named(name),
        Step::WindowSum => pairs.reduce_by_key_and_window(add, 3 * SECOND, SECOND).named(name),
        Step::Timeout => pairs.map_with_state(chain_state).timeout(SECOND).named(name).into(),
        Step::Snapshots => pairs.map_with_state(chain_state).named(name).state_snapshots(),
        Step::UpdateState => pairs
            .update_state_by_key(|_, new, old| Some(new.into_iter().fold(old.unwrap_or(1), chain)))
            .named(name)
            .into(),
        Step::Sequence => {
            let one_key = pairs.map(|(key, value)| (0, chain(key, value)));
            one_key.map_with_state(chain_state).named(name).map(|(_, value)| (value % 13, value))
        }
    }
}

/// Each load asks for a version, which is the row of key 0 and decides all others.
fn table(every: Duration, mut version: impl FnMut() -> u64 + Send + 'static) -> Table {
    LookupTable::reloading(every, move || {
        let version = version();
        Ok((0..8).map(move |key| (key, version * (key + 1))))
    })
}

/// What one output has published, by second.
#[derive(Clone, Default)]
struct Published(Arc<Mutex<BTreeMap<i64, Vec<Pair>>>>);

impl Published {
    fn record(&self, stream: &DStream<Pair>) {
        let batches = self.0.clone();
        stream.foreach_batch(move |batch, records| {
            let second = batch.time.as_millis() / 1000;
            if let Some(earlier) = batches.lock().insert(second, records.clone()) {
                assert!(batch.replayed, "{batch:?} was output twice");
                assert_eq!(records, earlier, "the replay of {batch:?} differs");
            }
            Ok(())
        });
    }

    fn batches(&self) -> BTreeMap<i64, Vec<Pair>> {
        self.0.lock().clone()
    }
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Storage {
        step: u64,
        fault: Fault,
    },
    /// In this batch of the run, counted from 0, the last output fails after the others have published.
    BetweenOutputs {
        batch: u64,
    },
}

/// A pipeline, and what outlasts its runs.
#[derive(Default)]
struct Simulation {
    steps: Vec<Step>,
    files: Files,
    now: i64,
    results: Published,
    /// The version of the table that each batch saw.
    versions: Published,
}

impl Simulation {
    fn run(&mut self, workers: usize, table: &Table, mishap: Option<Mishap>) -> Result<(), Error> {
        let files = std::mem::take(&mut self.files);
        let disk = match mishap {
            Some(Mishap::Storage { step, fault }) => Simulated::failing(files, step, fault),
            _ => Simulated::holding(files),
        };
        let job = TestJob::starting_at(conf(workers), SECOND, Time::from_millis(self.now * 1000))?;
        job.checkpoint_to(disk.clone())?;

        let numbers = job.rate_stream(12);
        let versions =
            numbers.map(|_| (0, 0)).lookup(table).filter_map(|(key, (_, row))| Some((key, row?)));
        self.versions.record(&versions.distinct());
        let mut pairs = numbers.map(|n| ((n * n + n / 12) % 13, n));
        for (index, &step) in self.steps.iter().enumerate() {
            pairs = add_step(step, &pairs, index.to_string(), table);
        }
        self.results.record(&pairs);
        if let Some(Mishap::BetweenOutputs { batch }) = mishap {
            let mut batches = 0;
            pairs.foreach_batch(move |_, _| {
                batches += 1;
                if batches > batch { Err("crash".into()) } else { Ok(()) }
            });
        }

        let until = if mishap.is_some() { LAST_DISTURBED } else { LAST };
        let outcome = run_batches(&job, (until - self.now) as usize);
        self.files = disk.files();
        self.now = disk.last_sealed_second().unwrap_or(0);
        outcome
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Step::*;
    let all = vec![
        Distinct,
        Sum,
        Group,
        OuterJoin,
        TopK,
        Repartition,
        NewKeys,
        Lookup,
        Lookup,
        Window,
        WindowSum,
        Timeout,
        Snapshots,
        UpdateState,
        Sequence,
    ];
    vec(select(all), 1..5).prop_map(|steps| [steps, vec![Sequence]].concat())
}

fn mishaps() -> impl Strategy<Value = Mishap> {
    let faults = select(vec![Fault::Crash, Fault::Error]);
    prop_oneof![
        (1..30_u64, faults).prop_map(|(step, fault)| Mishap::Storage { step, fault }),
        (0..3_u64).prop_map(|batch| Mishap::BetweenOutputs { batch }),
    ]
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn crashes_and_rescaling_change_no_output(
        steps in steps(),
        runs in vec((1..5_usize, mishaps()), 1..5),
        last_workers in 1..5_usize,
        reload_seconds in 1..4_u32,
    ) {
        let loads = AtomicU64::new(1);
        let changing = table(reload_seconds * SECOND, move || loads.fetch_add(1, Ordering::Relaxed));
        let mut disturbed = Simulation { steps: steps.clone(), ..Simulation::default() };
        for (workers, mishap) in runs {
            if let Err(error) = disturbed.run(workers, &changing, Some(mishap)) {
                let is_expected = is_injected(&error) || error.to_string().ends_with("failed: crash");
                prop_assert!(is_expected, "{}", error);
            }
        }
        disturbed.run(last_workers, &changing, None).unwrap();

        // The output is defined once it is known which version each batch saw.
        let mut versions = disturbed.versions.batches().into_values().map(|seen| seen[0].1);
        let recorded = table(SECOND, move || versions.next().unwrap_or(0));
        let mut undisturbed = Simulation { steps, ..Simulation::default() };
        undisturbed.run(1, &recorded, None).unwrap();
        prop_assert_eq!(disturbed.versions.batches(), undisturbed.versions.batches());
        prop_assert_eq!(disturbed.results.batches(), undisturbed.results.batches());
    }
}
