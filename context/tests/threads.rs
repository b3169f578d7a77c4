//! This test is alone in its process, so that it can count the threads.

#![cfg(target_os = "linux")]

use std::fs;
use std::net::TcpListener;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

/// The `stat` line of each of our threads, except those that the kernel is already removing.
fn our_threads() -> Vec<String> {
    let mut threads = Vec::new();
    for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
        // A thread may have ended since the listing.
        let Ok(stat) = fs::read_to_string(task.path().join("stat")) else { continue };
        if stat.contains("(microbeat") && !is_exiting(&stat) {
            threads.push(stat);
        }
    }
    threads
}

fn is_exiting(stat: &str) -> bool {
    const FLAGS_FIELD: usize = 8;
    const PF_EXITING: u32 = 4;
    let flags: u32 = stat.split(' ').nth(FLAGS_FIELD).unwrap().parse().unwrap();
    flags & PF_EXITING != 0
}

#[test]
fn no_thread_outlives_a_job_that_panics() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let dir = tempfile::tempdir().unwrap();
    let conf = StreamingConf::new().workers(3).stop_on_signals(true);
    let job = TestJob::new(conf, Duration::from_secs(1)).unwrap();
    job.checkpoint(dir.path()).unwrap();
    job.capture(&job.socket_text_stream("127.0.0.1", server.local_addr().unwrap().port()));
    job.capture(&job.receiver_stream::<u8>(|out| {
        if out.wait_for_stop(Duration::MAX) { Ok(()) } else { Err("no stop".into()) }
    }));
    job.capture(&job.rate_stream(3).repartition(3).inspect(|&n| assert!(n < 4)).count());
    job.advance(1).unwrap();
    assert!(our_threads().len() >= 6);
    job.advance(1).unwrap_err();
    assert_eq!(our_threads(), Vec::<String>::new());
}
