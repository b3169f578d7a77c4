//! Alone in its process, so that the threads can be counted.

#![cfg(target_os = "linux")]

use microbeat::prelude::*;
use microbeat::testing::TestJob;

/// Those that are ours, and not already on their way out of the kernel.
fn our_threads() -> Vec<String> {
    const EXITING: u32 = 4;
    let stats = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .flat_map(|task| std::fs::read_to_string(task.path().join("stat")));
    stats
        .filter(|stat| {
            stat.contains("(microbeat")
                && stat.split(' ').nth(8).unwrap().parse::<u32>().unwrap() & EXITING == 0
        })
        .collect()
}

#[test]
fn no_thread_outlives_a_job_that_panics() {
    let (server, dir) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let job =
        TestJob::new(StreamingConf::new().workers(3).stop_on_signals(true), Duration::from_secs(1))
            .unwrap();
    job.checkpoint(dir.path()).unwrap();
    job.capture(&job.socket_text_stream("127.0.0.1", server.local_addr().unwrap().port()));
    job.capture(&job.receiver_stream::<u8>(|out| {
        if out.wait_for_stop(Duration::MAX) { Ok(()) } else { Err("no stop".into()) }
    }));
    job.capture(&job.rate_stream(3).repartition(3).inspect(|&n| assert!(n < 4)).count());
    job.advance(1).unwrap();
    assert!(our_threads().len() >= 6);
    job.advance(1).unwrap_err();
    assert_eq!(our_threads(), [""; 0]);
}
