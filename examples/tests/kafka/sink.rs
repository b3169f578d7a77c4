//! Replays of the sink's batches.

use microbeat::Error;
use microbeat::kafka::{KafkaSink, ProducerRecord};
use microbeat::prelude::*;
use tempfile::TempDir;

use crate::broker::*;
use crate::{assert_says, copy_of, job};

#[derive(Clone, Copy, PartialEq)]
enum Crash {
    BeforeTheSink,
    AfterTheSink,
    None,
}

/// A job with a checkpoint, which writes keys to a topic of two partitions.
struct Runs {
    topic: Topic,
    checkpoint: TempDir,
    now: i64,
}

impl Runs {
    fn new(name: String) -> Self {
        let topic = Topic::new(name.leak(), 2, &[]);
        Self { topic, checkpoint: tempfile::tempdir().unwrap(), now: 0 }
    }

    fn sink(&self) -> KafkaSink {
        KafkaSink::new(brokers(), self.topic.0, self.topic.0)
    }

    /// Runs any replay, and one batch of `keys`.
    fn run(
        &mut self,
        sink: KafkaSink,
        on_all_workers: bool,
        keys: &str,
        crash: Crash,
    ) -> Result<(), Error> {
        let job = job(2 + self.now as usize % 2, self.now, Some(&self.checkpoint));
        self.now += 1;
        let keys = job.queue_stream(vec![keys.chars().map(String::from).collect()]);
        let records = keys.map(|key| ProducerRecord::new(key, ()));
        let crash_if = |place| {
            records.foreach_batch(
                move |_, _| if crash == place { Err("crash".into()) } else { Ok(()) },
            )
        };
        crash_if(Crash::BeforeTheSink);
        if on_all_workers {
            sink.on_all_workers(&records);
        } else {
            records.output(sink);
        }
        crash_if(Crash::AfterTheSink);
        job.advance(1)?;
        job.stop_gracefully()
    }

    fn keys(&self, partitions: i32) -> String {
        let mut keys =
            Vec::from_iter((0..partitions).flat_map(|id| self.topic.read(id)).map(|(key, _)| key));
        keys.sort();
        keys.concat()
    }
}

#[test]
fn a_replay_sees_what_is_written_whoever_produces_and_though_the_topic_has_grown() {
    let mut runs = Runs::new("once".into());
    let mut partitions = 2;
    let steps = [
        (false, false, "abcd", Crash::BeforeTheSink),
        (false, false, "efgh", Crash::AfterTheSink),
        (false, true, "ijkl", Crash::AfterTheSink),
        (true, true, "mnop", Crash::AfterTheSink),
        (true, true, "qrst", Crash::BeforeTheSink),
        (true, false, "uvwx", Crash::BeforeTheSink),
    ];
    for (crashes_on_all, replays_on_all, keys, crash) in steps {
        assert_says(runs.run(runs.sink(), crashes_on_all, keys, crash).unwrap_err(), &["crash"]);
        partitions += 1;
        runs.topic.grow_to(partitions);
        runs.run(runs.sink(), replays_on_all, "", Crash::None).unwrap();
    }
    assert_eq!(runs.keys(partitions), "abcdefghijklmnopqrstuvwx");

    runs.run(runs.sink(), true, "yz", Crash::AfterTheSink).unwrap_err();
    assert_says(
        runs.run(runs.sink(), false, "", Crash::None).unwrap_err(),
        &["once more with `on_all_workers`"],
    );
}

#[test]
fn a_replay_whose_marker_has_expired_stops_until_it_is_told() {
    for (on_all_workers, crash) in [(false, Crash::AfterTheSink), (true, Crash::BeforeTheSink)] {
        let mut runs = Runs::new(format!("expired-{on_all_workers}"));
        runs.run(runs.sink(), on_all_workers, "abcd", crash).unwrap_err();
        delete_group(&format!("{}-last-batch", runs.topic.0));
        for _ in 0..2 {
            let error = runs.run(runs.sink(), on_all_workers, "", Crash::None).unwrap_err();
            assert_says(
                error,
                &["may have been written", ".was_written(Time::from_millis(1000), true)"],
            );
        }
        let told = runs.sink().was_written(Time::from_millis(1000), crash == Crash::AfterTheSink);
        runs.run(told, on_all_workers, "", Crash::None).unwrap();
        runs.run(runs.sink(), on_all_workers, "efgh", Crash::BeforeTheSink).unwrap_err();
        runs.run(runs.sink(), on_all_workers, "", Crash::None).unwrap();
        assert_eq!(runs.keys(2), "abcdefgh");
    }
}

#[test]
fn an_old_copy_of_the_checkpoint_is_refused_until_the_marker_is_removed() {
    for on_all_workers in [false, true] {
        let mut runs = Runs::new(format!("behind-{on_all_workers}"));
        runs.run(runs.sink(), on_all_workers, "ab", Crash::None).unwrap();
        let old_copy = copy_of(runs.checkpoint.path());
        runs.run(runs.sink(), on_all_workers, "cd", Crash::None).unwrap();

        runs.checkpoint = old_copy;
        let group = format!("{}-last-batch", runs.topic.0);
        for _ in 0..2 {
            let error = runs.run(runs.sink(), on_all_workers, "cd", Crash::None).unwrap_err();
            assert_says(error, &["is an old copy", &group]);
        }
        delete_group(&group);
        runs.run(runs.sink(), on_all_workers, "ef", Crash::None).unwrap();

        runs.checkpoint = tempfile::tempdir().unwrap();
        runs.run(runs.sink(), on_all_workers, "gh", Crash::None).unwrap();
        assert_eq!(runs.keys(2), "abcdefgh");
    }
}

#[test]
fn of_two_jobs_with_one_id_only_the_first_to_write_goes_on() {
    for winner in 0..2 {
        let runs = Runs::new(format!("twins-{winner}"));
        let checkpoints = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let twins = checkpoints.each_ref().map(|checkpoint| {
            let job = job(1, 0, Some(checkpoint));
            let keys = job.queue_stream(vec![vec!["a".to_owned()], vec!["b".to_owned()]]);
            keys.map(|key| (key, ())).output(runs.sink());
            job.start().unwrap();
            job
        });
        twins[winner].advance(1).unwrap();
        assert_says(twins[1 - winner].advance(1).unwrap_err(), &["another job or sink writes"]);
        twins[winner].advance(1).unwrap();
        assert_eq!(runs.keys(2), "ab");
    }
}
