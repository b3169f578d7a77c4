use std::collections::BTreeMap;
use std::process::Command;

use microbeat::kafka::KafkaSink;
use microbeat::prelude::*;

use crate::broker::*;
use crate::job;

struct KilledOnDrop(std::process::Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_replay_sees_that_its_transaction_is_done() {
    let topic = Topic::new("once", 1, &[]);
    let dir = tempfile::tempdir().unwrap();
    for (now, value) in [(0, "a"), (1, "b")] {
        let job = job(2, now, Some(&dir));
        let pairs = job.queue_stream(vec![vec![(Text::from("k"), Text::from(value))]]);
        pairs.output(KafkaSink::new(brokers(), "once", topic.0));
        pairs.foreach_batch(move |_, _| if now == 0 { Err("crash".into()) } else { Ok(()) });
        assert_eq!(job.advance(1).is_ok(), now > 0);
    }
    eventually(|| topic.read(0).len() >= 2);
    assert_eq!(topic.read(0), ["a", "b"].map(|value| ("k".to_owned(), Some(value.to_owned()))));
}

#[test]
fn from_topic_to_topic_totals_are_exact_after_50_kills_of_the_job_and_3_of_the_broker() {
    let lines = Topic::new("lines", 3, &[]);
    let totals = Topic::new("totals", 2, &[]);
    let dir = tempfile::tempdir().unwrap();
    let job = |workers: usize| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka_word_count"));
        command.arg(brokers()).args([lines.0, "--to", totals.0, "--batch", "50ms"]);
        command.arg("--workers").arg(workers.to_string());
        command.arg("--checkpoint").arg(dir.path());
        command.env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("off".into()));
        command
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut expected = BTreeMap::<String, u64>::new();
    let producer = client(&[("enable.idempotence", "true")]);
    let mut feed = |rng: &mut fastrand::Rng| {
        let words: Vec<_> = (0..50).map(|_| format!("w{}", rng.u8(..40))).collect();
        for word in &words {
            *expected.entry(word.clone()).or_default() += 1;
        }
        send(&producer, words.iter().map(|word| lines.record(rng.i32(0..3), word)));
    };
    for kill in 1..=50 {
        let mut running = KilledOnDrop(job(rng.usize(1..4)).spawn().unwrap());
        let mut committed = lines.committed("kafka_word_count");
        let mut await_progress = |rng: &mut fastrand::Rng| {
            eventually(|| {
                feed(rng);
                assert_eq!(running.0.try_wait().unwrap(), None);
                let before = committed;
                committed = lines.committed("kafka_word_count");
                committed != before
            });
        };
        // Most runs live until they have committed something, and the others die while starting.
        if kill % 5 != 1 {
            await_progress(&mut rng);
        }
        if kill % 15 == 0 {
            await_progress(&mut rng);
            restart(lines);
            for _ in 0..3 {
                await_progress(&mut rng);
            }
        }
        feed(&mut rng);
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
    }
    assert!(job(2).arg("--drain").status().unwrap().success());

    eventually(|| {
        let mut seen = BTreeMap::new();
        for (word, total) in (0..2).flat_map(|partition| totals.read(partition)) {
            let total: u64 = total.unwrap().parse().unwrap();
            assert!(
                seen.insert(word.clone(), total) < Some(total) && total <= expected[&word],
                "{word} came twice at {total}"
            );
        }
        seen == expected
    });
}
