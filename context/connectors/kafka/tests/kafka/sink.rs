use microbeat_dstream::{BatchQueue, Text};
use microbeat_kafka::KafkaSink;
use microbeat_rig::{Rig, assert_says};

use crate::broker::{Topic, brokers};

#[test]
fn keys_go_where_java_clients_put_them() {
    // The murmur2 hashes that Java's partitioner goes by.
    let hashes = [
        ("21", -973_932_308_i32),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let topic = Topic::new("keyed", 7, &[]);
    let tombstones = hashes.map(|(key, _)| (Text::from(key), None::<Text>));
    let mut rig = Rig::new(2);
    let pairs = rig.input(BatchQueue::from(vec![tombstones.to_vec()]));
    pairs.output(KafkaSink::new(brokers(), "keyed", topic.0));
    rig.advance(1).unwrap();
    for (key, hash) in hashes {
        assert!(topic.read((hash & i32::MAX) % 7).contains(&(key.into(), None)), "{key}");
    }
}

#[test]
fn what_can_never_be_written_is_an_error() {
    let write = |topic: Topic, size| {
        let mut rig = Rig::new(1);
        let pairs = rig.input(BatchQueue::from(vec![vec![(Text::default(), vec![0_u8; size])]]));
        pairs.output(KafkaSink::new(brokers(), "never", topic.0));
        rig.advance(1).unwrap_err()
    };
    assert_says(write(Topic("absent"), 1), &["\"absent\"", "Unknown topic"]);
    assert_says(write(Topic::new("small", 1, &[]), 2 << 20), &["\"small\"", "too large"]);
}
