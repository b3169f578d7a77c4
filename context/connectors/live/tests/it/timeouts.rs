//! A timeout waits for the input that was waiting when it fell due, and for no more than that.

use std::io::Write;
use std::time::Duration;

use microbeat_dstream::{DStream, State};
use microbeat_formats::Format;
use microbeat_live::{channel_source, rate_source, socket_source};
use microbeat_rig::{Captured, Rig};

use crate::sockets::{accept, server};

const SILENT: u64 = 1;
const ALIVE: u64 = 2;
const OTHER: u64 = 3;

/// Captures the keys that time out after two seconds.
fn timeouts(keys: DStream<u64>) -> Captured<u64> {
    let timed_out = keys
        .map(|key| (key, ()))
        .map_with_state(|&key, _, state: &mut State<()>| {
            if state.is_timing_out() {
                return Some(key);
            }
            state.update(());
            None
        })
        .timeout(Duration::from_secs(2));
    Captured::of(&timed_out)
}

/// At two keys a batch, the source never catches up. The second heartbeat of `ALIVE` waits until the tenth batch.
fn check(rig: &mut Rig, timed_out: &Captured<u64>, mut send: impl FnMut(&[u64])) {
    send(&[SILENT, ALIVE]);
    send(&[OTHER; 16]);
    send(&[ALIVE, OTHER]);
    let mut run = |batches| {
        for _ in 0..batches {
            send(&[ALIVE, OTHER]);
            rig.advance(1).unwrap();
        }
        timed_out.take_records()
    };
    assert_eq!(run(10), [0; 0]);
    assert_eq!(run(10), [SILENT]);
}

#[test]
fn behind_a_channel() {
    let (sender, source) = channel_source();
    let mut rig = Rig::new(1);
    let timed_out = timeouts(rig.input(source).max_rate(2));
    check(&mut rig, &timed_out, |keys| sender.send_all(keys.to_vec()).unwrap());
}

#[test]
fn behind_a_socket() {
    let (server, port) = server();
    let mut rig = Rig::new(1);
    let source = socket_source("127.0.0.1".into(), port, Format::json());
    let timed_out = timeouts(rig.input(source).max_rate(2));
    rig.start().unwrap();
    let mut client = accept(&server);
    check(&mut rig, &timed_out, |keys| {
        let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
        client.write_all(lines.as_bytes()).unwrap();
    });
}

#[test]
fn behind_a_rate_source() {
    let mut rig = Rig::new(1);
    let timed_out = timeouts(rig.input(rate_source(4)).max_rate(2));
    // The first two fall due in the fourth batch, by which sixteen numbers are due.
    rig.advance(7).unwrap();
    assert_eq!(timed_out.take_records(), [0; 0]);
    rig.advance(1).unwrap();
    assert_eq!(timed_out.take_records(), [0, 1]);
}
