//! A checkpoint that release 0.1.0 wrote for Kafka resumes with every record once.
//!
//! Commit 1cf50f7 read the topic below as text on two workers. It committed the batch at 1 s, and
//! failed in the output of the batch at 2 s, which it had sealed. The fixture is never written again.

use std::path::Path;

use microbeat::kafka::KafkaSource;

use crate::broker::{Topic, brokers};
use crate::{copy_of, job};

#[test]
fn kafka_goes_on_from_where_the_release_was() {
    let topic = Topic::new("released", 2, &[]);
    topic.write(0, &["committed 1", "committed 2", "sealed 1", "sealed 2", "unread 1"]);
    topic.write(1, &["committed 3", "sealed 3", "unread 2"]);
    let fixture = "../context/tests/fixtures/checkpoint-v1-kafka";
    let checkpoint = copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(fixture));

    let job = job(3, 2, Some(&checkpoint));
    let values = job.capture(&job.input(KafkaSource::new(brokers(), topic.0, [topic.0]).text()));
    job.advance(2).unwrap();

    let (times, values): (Vec<_>, Vec<_>) =
        values.take().into_iter().map(|(time, values)| (time.as_millis(), values)).unzip();
    assert_eq!(times, [2000, 3000, 4000]);
    assert_eq!(
        values,
        [vec!["sealed 1", "sealed 2", "sealed 3"], vec!["unread 1", "unread 2"], vec![]]
    );
}
