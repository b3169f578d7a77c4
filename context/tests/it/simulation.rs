//! Crashes and failures at every step of the storage, against the output of an undisturbed run.

use std::collections::BTreeMap;
use std::sync::Arc;

use microbeat::Error;
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use parking_lot::Mutex;

pub(crate) use crate::storage::Simulated;
use crate::storage::{every_fault, is_injected};
use crate::*;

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
                let count = n.unwrap_or(0) + new.len() as u64;
                if count.is_multiple_of(5) { None } else { Some(count) }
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
    run_batches(&job, (until - now) as usize)
}

#[test]
fn a_fault_at_any_step_changes_no_output() {
    let expected = Arc::default();
    run(&Arc::default(), 1, 0, BATCHES, &expected).unwrap();
    // Compaction comes at the 64th batch. The faults strike a first start, and a restart before that.
    for (from, until) in [(0, 3), (61, 66)] {
        let base = Arc::<Simulated>::default();
        let outputs_before = Arc::<Mutex<Outputs>>::default();
        if from > 0 {
            run(&base, 2, 0, from, &outputs_before).unwrap();
        }
        for (step, fault) in every_fault() {
            let disk = Simulated::failing(base.files(), step, fault);
            let outputs = Arc::new(Mutex::new(outputs_before.lock().clone()));
            let Err(error) = run(&disk, 1, from, until, &outputs) else {
                assert!(!disk.has_failed(), "the fault at step {step} went unnoticed");
                assert!(from == 0 || disk.files().len() < 10, "the log was not compacted");
                break;
            };
            assert!(is_injected(&error), "{fault:?} at step {step}: {error}");
            let last_output = outputs.lock().keys().copied().max();
            let now = disk.last_sealed_second().max(last_output).unwrap_or(0);
            let disk = Simulated::holding(disk.files());
            run(&disk, 1 + step as usize % 2, now, until + 2, &outputs)
                .unwrap_or_else(|error| panic!("{fault:?} at step {step}: {error}"));
            assert!(
                outputs.lock().iter().eq(expected.lock().range(..=until + 2)),
                "{fault:?} at step {step} from batch {from}"
            );
        }
    }
}
