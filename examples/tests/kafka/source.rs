use std::sync::mpsc;

use microbeat::Error;
use microbeat::kafka::{KafkaRecord, KafkaSource, StartAt};
use microbeat::prelude::*;
use microbeat::testing::TestJob;
use rdkafka::Offset;
use rdkafka::producer::{BaseProducer, Producer};

use crate::broker::*;
use crate::{SECOND, assert_says, job};

/// The source's group has the topic's name.
fn source(topic: Topic) -> KafkaSource<KafkaRecord> {
    KafkaSource::new(brokers(), topic.0, [topic.0])
}

/// The values in all batches of a run that ticks once.
fn one_batch(job: TestJob, source: KafkaSource<KafkaRecord>) -> Result<Vec<Text>, Error> {
    let values = job.capture(&job.input(source.text()));
    job.advance(1)?;
    job.stop_gracefully()?;
    Ok(values.take_records().concat())
}

/// Leaves a batch that has read the rest of `topic`, and is not committed.
fn crash_in_a_batch(job: TestJob, topic: Topic) {
    job.input(source(topic).text()).foreach_batch(|_, _| Err("crash".into()));
    job.advance(1).unwrap_err();
}

fn drained(source: KafkaSource<KafkaRecord>) -> Vec<Text> {
    let job = TestJob::new(StreamingConf::new().drain(true), SECOND).unwrap();
    let values = job.capture(&job.input(source.text()));
    job.start().unwrap();
    assert!(job.await_termination_or_timeout(10 * SECOND).unwrap(), "the drain is stuck");
    values.take_records().concat()
}

#[test]
fn a_job_starts_where_it_is_told_to() {
    let topic = Topic::new("starts", 1, &[("retention.ms", "-1")]);
    send(
        &client(&[]),
        [("a", 10), ("b", 20), ("c", 30)]
            .map(|(value, time)| topic.record(0, value).timestamp(time)),
    );
    let time = |millis| StartAt::Time(Time::from_millis(millis));
    let cases = [
        (StartAt::Earliest, "abc"),
        (StartAt::Latest, ""),
        (time(15), "bc"),
        (time(99), ""),
        (StartAt::Offsets([(("starts".into(), 0), 2)].into()), "c"),
    ];
    for (n, (start, expected)) in cases.into_iter().enumerate() {
        let values =
            drained(KafkaSource::new(brokers(), format!("starts-{n}"), ["starts"]).start_at(start));
        assert_eq!(values.iter().map(Text::as_str).collect::<String>(), expected);
    }
}

#[test]
fn without_a_checkpoint_a_job_resumes_from_its_group() {
    let topic = Topic::new("grouped", 1, &[]);
    topic.write(0, &["a", "b"]);
    assert_eq!(drained(source(topic)), ["a", "b"]);
    assert_eq!(topic.committed("grouped"), Offset::Offset(2));
    topic.write(0, &["c"]);
    let failing = job(1, 0, None);
    failing.input(source(topic)).foreach_batch(|_, _| Err("not committed".into()));
    failing.advance(1).unwrap_err();
    assert_eq!(drained(source(topic)), ["c"]);
}

#[test]
fn aborted_records_never_appear_and_gaps_do_not_stall() {
    let topic = Topic::new("transactional", 1, &[]);
    let producer: BaseProducer = client(&[("transactional.id", "gaps")]);
    producer.init_transactions(PATIENCE).unwrap();
    for (value, commits) in [("x", false), ("a", true), ("y", false), ("b", true), ("z", false)] {
        producer.begin_transaction().unwrap();
        send(&producer, [topic.record(0, value)]);
        if commits {
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            producer.abort_transaction(PATIENCE).unwrap();
        }
    }
    producer.begin_transaction().unwrap();
    send(&producer, [topic.record(0, "still open")]);
    assert_eq!(drained(source(topic)), ["a", "b"]);
    assert_eq!(topic.committed("transactional"), Offset::Offset(10));

    let job = job(1, 0, None);
    let more = "committed later";
    let values = job.capture(&job.input(source(topic).text()));
    job.advance(1).unwrap();
    producer.abort_transaction(PATIENCE).unwrap();
    topic.write(0, &[more]);
    eventually(|| job.advance(1).is_ok() && values.take_records().concat() == [more]);
}

#[test]
fn a_compacted_topic_is_read_to_its_end() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let topic = Topic::new("compacted", 1, &settings);
    let producer = client(&[]);
    send(
        &producer,
        [("a", "old"), ("b", "b"), ("c", "old"), ("a", "a"), ("c", "c")]
            .map(|(key, value)| topic.record(0, value).key(key)),
    );
    eventually(|| {
        send(&producer, [topic.record(0, "roll").key("roll")]);
        topic.read(0).iter().all(|(_, value)| value.as_deref() != Some("old"))
    });
    assert_eq!(
        drained(source(topic)).iter().filter(|value| *value != "roll").collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
}

#[test]
fn new_partitions_and_topics_are_read_from_their_beginning() {
    let topic = Topic::new("growing-1", 1, &[]);
    let dir = tempfile::tempdir().unwrap();
    let source =
        || KafkaSource::matching(brokers(), "growing", "growing-[0-9]").start_at(StartAt::Latest);
    topic.write(0, &["too early"]);
    let job = job(2, 0, Some(&dir));
    let values = job.capture(&job.input(source().text()));
    job.advance(1).unwrap();
    topic.grow_to(2);
    topic.write(1, &["partition"]);
    Topic::new("growing-2", 1, &[]).write(0, &["topic"]);
    Topic::new("growing-not", 1, &[]).write(0, &["no match"]);
    job.advance(1).unwrap();
    job.stop_now().unwrap();
    assert_eq!(values.take_records(), [vec![], vec!["partition", "topic"]]);

    topic.grow_to(3);
    topic.write(2, &["while stopped"]);
    assert_eq!(one_batch(crate::job(3, 2, Some(&dir)), source()).unwrap(), ["while stopped"]);
}

#[test]
fn an_offset_out_of_range_stops_the_job_unless_it_may_skip() {
    let topic = Topic::new("retained", 1, &[]);
    let dir = tempfile::tempdir().unwrap();
    let run = |source| one_batch(job(1, 0, Some(&dir)), source);
    topic.write(0, &["a"]);
    assert_eq!(run(source(topic)).unwrap(), ["a"]);
    topic.write(0, &["b", "c", "d"]);
    topic.delete_before(3);
    assert_says(
        run(source(topic)).unwrap_err(),
        &["offset 1 of partition 0", "\"retained\"", "3..=4", "skip_lost_offsets"],
    );

    let job = job(1, 0, Some(&dir));
    let (sender, notices) = mpsc::channel();
    job.on_event(move |event| drop(sender.send(format!("{event:?}"))));
    assert_eq!(one_batch(job, source(topic).skip_lost_offsets()).unwrap(), ["d"]);
    assert_says(notices.try_iter().collect::<String>(), &["2 offsets were skipped"]);

    let running = crate::job(1, 0, Some(&dir));
    running.capture(&running.input(source(topic)));
    running.advance(1).unwrap();
    topic.delete();
    Topic::new("retained", 1, &[]).write(0, &["anew"]);
    assert_says(running.advance(3).unwrap_err(), &["offset 4 of partition 0", "made anew"]);
    assert_eq!(run(source(topic).skip_lost_offsets()).unwrap(), ["anew"]);
}

#[test]
fn an_uncommitted_batch_is_read_again_from_its_ranges() {
    let topic = Topic::new("replayed", 3, &[]);
    let dir = tempfile::tempdir().unwrap();
    for partition in 0..3 {
        topic.write(partition, &["a", "b"]);
    }
    let failing = job(2, 0, Some(&dir));
    let records = failing.input(source(topic));
    let first = failing.capture_in_order(&records);
    records.foreach_batch(|_, _| Err("crash".into()));
    failing.advance(1).unwrap_err();
    topic.write(0, &["later"]);
    let job = job(3, 1, Some(&dir));
    let second = job.capture_in_order(&job.input(source(topic)));
    job.advance(1).unwrap();
    let first = first.take();
    let second = second.take();
    assert_eq!(first[0], second[0]);
    assert_eq!(first[0].1.len(), 6);
    assert_eq!(second[1].1.len(), 1);
}

#[test]
fn a_backlog_is_cut_by_the_budget_and_makes_nothing_late() {
    let topic = Topic::new("backlog", 3, &[]);
    let seconds: Vec<_> = (0..6000).map(|second| format!("{second:200}")).collect();
    let seconds: Vec<_> = seconds.iter().map(String::as_str).collect();
    for partition in 0..2 {
        topic.write(partition, &seconds);
    }
    let job = TestJob::new(StreamingConf::new().workers(4).memory_budget(10_000), SECOND).unwrap();
    let seconds = job.input(source(topic).json::<i64>());
    let windows = seconds
        .event_time(|&second| Time::from_millis(second * 1000), Duration::ZERO)
        .key_by(|_| ())
        .count_by_key(EventWindows::tumbling(1000 * SECOND));
    let held = job.capture(&seconds);
    let counts = job.capture(&windows.map(|(_, (), count)| count));
    job.advance(20).unwrap();
    let sizes: Vec<_> = held.take_records().iter().map(Vec::len).collect();
    assert!(sizes.iter().sum::<usize>() == 12_000 && sizes[0] < 9000, "{sizes:?}");
    assert_eq!(counts.take_records().concat(), [2000; 5]);
}

#[test]
fn tls_and_sasl_pass_through_and_secrets_stay_out_of_sight() {
    let topic = Topic::new("secure", 1, &[]);
    let dir = tempfile::tempdir().unwrap();
    topic.write(0, &["a"]);
    let source = |password| {
        let source = KafkaSource::new(setting("KAFKA_SECURE"), "secure", ["secure"])
            .set("ssl.ca.location", setting("KAFKA_DIR") + "/broker.pem");
        source
            .set("security.protocol", "SASL_SSL")
            .set("sasl.mechanism", "PLAIN")
            .set("sasl.username", "tester")
            .set("sasl.password", password)
    };
    assert_eq!(one_batch(job(1, 0, Some(&dir)), source("throwaway")).unwrap(), ["a"]);
    let stored = std::fs::read_dir(&dir).unwrap().map(|file| {
        String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()
    });
    assert!(!stored.collect::<String>().contains("throwaway"));
    for (source, says) in [
        (source("mistaken"), "Authentication fail"),
        (source("x").set("sasl.pasword", "mistaken"), "sasl.pasword"),
    ] {
        let message = one_batch(job(1, 0, None), source).unwrap_err().to_string();
        assert!(message.contains(says) && !message.contains("mistaken"), "{message}");
    }
}

#[test]
fn a_restart_of_the_broker_is_ridden_out() {
    let topic = Topic::new("outage", 1, &[]);
    let ssc = StreamingContext::new(StreamingConf::new(), SECOND / 10).unwrap();
    let mut values =
        ssc.input(source(topic).text()).to_channel(10_000).flat_map(|(_, values)| values);
    ssc.start().unwrap();
    topic.write(0, &["before"]);
    assert_eq!(values.next().unwrap(), "before");
    topic.leader().unwrap().restart();
    topic.write(0, &["after"]);
    assert_eq!(values.next().unwrap(), "after");
    ssc.stop_gracefully().unwrap();
}

#[test]
fn a_topic_that_was_made_anew_is_a_loss_although_it_has_outgrown_the_offset() {
    let topic = Topic::new("anew", 1, &[]);
    let dir = tempfile::tempdir().unwrap();
    let run = |now, source| one_batch(job(1, now, Some(&dir)), source);
    topic.write(0, &["old 1"]);
    assert_eq!(run(0, source(topic)).unwrap(), ["old 1"]);
    topic.write(0, &["old 2"]);
    crash_in_a_batch(job(1, 1, Some(&dir)), topic);

    topic.delete();
    Topic::new("anew", 1, &[]).write(0, &["new 1", "new 2", "new 3"]);
    assert_says(
        run(2, source(topic)).unwrap_err(),
        &["\"anew\"", "made anew", "skip_lost_offsets"],
    );
    assert_eq!(run(2, source(topic).skip_lost_offsets()).unwrap(), ["new 1", "new 2", "new 3"]);
}

#[test]
fn a_replay_of_the_old_topic_does_not_move_the_position_in_the_new_one() {
    let topic = Topic::new("anew-from-0", 1, &[]);
    topic.write(0, &["old 1", "old 2"]);
    let dir = tempfile::tempdir().unwrap();
    crash_in_a_batch(job(1, 0, Some(&dir)), topic);
    topic.delete();
    Topic::new("anew-from-0", 1, &[]).write(0, &["new 1", "new 2", "new 3"]);
    let run = |now| one_batch(job(1, now, Some(&dir)), source(topic).skip_lost_offsets()).unwrap();
    assert_eq!(run(1), ["new 1", "new 2", "new 3"]);
    assert!(run(5).is_empty());
}

#[test]
fn a_replay_skips_only_the_records_that_retention_has_taken() {
    let topic = Topic::new("half-retained", 1, &[]);
    topic.write(0, &["a", "b", "c", "d"]);
    let dir = tempfile::tempdir().unwrap();
    crash_in_a_batch(job(1, 0, Some(&dir)), topic);
    topic.delete_before(1);
    let run = |source| one_batch(job(1, 1, Some(&dir)), source);
    assert_says(run(source(topic)).unwrap_err(), &["0..4", "1 of their records are gone"]);
    assert_eq!(run(source(topic).skip_lost_offsets()).unwrap(), ["b", "c", "d"]);
}
