use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use microbeat_dstream::BatchQueue;
use microbeat_live::{SendError, channel_source, to_channel};
use microbeat_rig::{Captured, Rig, assert_says};

/// An async task that the test polls by hand.
#[derive(Default)]
struct Task {
    is_woken: AtomicBool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
    }
}

/// Asserts that `future` waits, and that `event` wakes it and lets it finish.
#[track_caller]
fn finishes_after<F: Future + Send>(mut future: Pin<&mut F>, event: impl FnOnce()) -> F::Output {
    let task = Arc::new(Task::default());
    let waker = Waker::from(task.clone());
    let mut context = Context::from_waker(&waker);
    assert!(future.as_mut().poll(&mut context).is_pending());
    event();
    assert!(task.is_woken.load(Ordering::SeqCst), "the task was not woken");
    let Poll::Ready(output) = future.poll(&mut context) else { panic!("the task still waits") };
    output
}

#[test]
fn an_async_sender_is_woken_by_room_and_by_the_end_of_the_job() {
    let (sender, source) = channel_source::<String>();
    let fill = || while sender.try_send("x".repeat(1 << 20)).is_ok() {};
    let mut rig = Rig::new(1);
    let counts = Captured::of(&rig.input(source).count());

    fill();
    let sent = finishes_after(pin!(sender.send_async("a".into())), || rig.advance(1).unwrap());
    assert_eq!(sent, Ok(()));
    rig.advance(1).unwrap();
    assert_eq!(counts.take_batches(), [[8], [1]]);

    fill();
    let sent = finishes_after(pin!(sender.send_async("b".into())), || drop(rig));
    assert_eq!(sent, Err(SendError("b".into())));
}

#[test]
fn an_async_reader_is_woken_by_a_batch_and_by_the_end_of_the_job() {
    let mut rig = Rig::new(1);
    let mut batches = to_channel(&rig.input(BatchQueue::from(vec![vec![1, 2]])), 0);
    let first = finishes_after(pin!(batches.next_async()), || rig.advance(1).unwrap());
    assert_eq!(first.unwrap().1, [1, 2]);
    assert_eq!(finishes_after(pin!(batches.next_async()), || drop(rig)), None);
}

#[test]
fn a_cap_on_the_rate_spreads_what_was_sent_over_batches() {
    let (sender, source) = channel_source();
    let mut rig = Rig::new(2);
    let numbers = Captured::of(&rig.input(source).max_rate(2));
    sender.send_all(vec![1, 2, 3, 4, 5]).unwrap();
    rig.advance(3).unwrap();
    assert_eq!(numbers.take_batches(), [vec![1, 2], vec![3, 4], vec![5]]);
}

#[test]
fn a_batch_fails_if_nothing_receives_it() {
    let mut rig = Rig::new(1);
    drop(to_channel(&rig.input(BatchQueue::from(vec![vec![1]])), 1));
    assert_says(rig.advance(1).unwrap_err(), &[file!(), "nothing receives from the channel"]);
}
