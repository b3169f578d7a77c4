use std::time::Duration;

use microbeat_dstream::{Changes, Source};
use microbeat_live::rate_source;
use microbeat_rig::{Captured, Rig};

#[test]
fn the_rate_source_follows_the_clock() {
    let mut rig = Rig::with_interval(2, Duration::from_millis(500));
    let numbers = Captured::of(&rig.input(rate_source(5)));
    rig.advance(3).unwrap();
    assert_eq!(numbers.take_batches(), [vec![0, 1], vec![2, 3, 4], vec![5, 6]]);
}

#[test]
fn a_position_that_has_not_moved_is_not_saved_again() {
    let mut saved = Changes::default();
    saved.put(&(), &7_u64).unwrap();
    let mut source = rate_source(5);
    source.restore(Some(&saved)).unwrap();
    let mut changes = Changes::default();
    source.save(&mut changes).unwrap();
    assert!(changes.is_empty());
}
