//! Records that a sink can never write.

use std::sync::mpsc::{Receiver, Sender, channel};

use microbeat_dstream::*;

use crate::{SECOND, assert_says, second, sorted};

/// Takes only even numbers.
struct Evens(Sender<Vec<u8>>);

struct EvensWriter {
    context: SinkContext,
    part: Vec<u8>,
}

impl Sink<u8> for Evens {
    type Part = Vec<u8>;
    const DELIVERY: Delivery = Delivery::OnArrival;

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<u8, Vec<u8>> + use<>, BoxError> {
        Ok(EvensWriter { context, part: Vec::new() })
    }

    fn commit(&mut self, _: Batch, parts: Vec<Vec<u8>>) -> Result<(), BoxError> {
        Ok(self.0.send(sorted(parts.concat()))?)
    }
}

impl SinkWriter<u8, Vec<u8>> for EvensWriter {
    fn write(&mut self, _: &Origin, numbers: &mut Vec<u8>) -> Result<(), BoxError> {
        for number in numbers.drain(..) {
            if number.is_multiple_of(2) {
                self.part.push(number);
            } else {
                self.context.reject(format!("number {number}"), "it is odd")?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, _: Batch) -> Result<Vec<u8>, BoxError> {
        Ok(std::mem::take(&mut self.part))
    }
}

fn start(policy: OnBadRecord) -> (Engine, Receiver<Vec<u8>>) {
    let graph = DStreamGraph::new(SECOND);
    let (send, committed) = channel();
    graph.input(BatchQueue::from(vec![vec![2, 3, 4]])).output(Evens(send)).on_bad_record(policy);
    let engine = Engine::start(&graph.freeze().unwrap(), Settings::new(2), Time::EPOCH).unwrap();
    (engine, committed)
}

#[test]
fn a_rejected_record_fails_its_batch_uncommitted() {
    let (mut engine, committed) = start(OnBadRecord::Stop);
    let error = engine.run_batch(second(1)).unwrap_err();
    assert_says(error, &["number 3", "it is odd", "OnBadRecord::Skip"]);
    assert_eq!(committed.try_iter().count(), 0);
}

#[test]
fn a_skipped_record_gives_a_notice_and_the_others_are_committed() {
    let (mut engine, committed) = start(OnBadRecord::Skip);
    engine.run_batch(second(1)).unwrap();
    assert_eq!(Vec::from_iter(committed.try_iter()), [[2, 4]]);
    assert_says(engine.next_notice().unwrap().message, &["skipped", "number 3"]);
}
