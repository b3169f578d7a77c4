use std::path::Path;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat::{CheckpointError, Error};

use crate::*;
use microbeat_rig::files::{append, gzip, numbered};

/// Fails the first batch that has records, as a crash between two outputs would.
fn crash_after_output<T: microbeat::Storable>(stream: &DStream<T>) {
    stream
        .foreach_batch(|_, records| if records.is_empty() { Ok(()) } else { Err("crash".into()) });
}

#[test]
fn an_uncommitted_batch_comes_again_with_its_time_and_records() {
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = tempfile::tempdir().unwrap();
    let out = tempfile::tempdir().unwrap();
    append(dir.path().join("a"), numbered(0..20_000));
    append(dir.path().join("b.gz"), gzip(&numbered(20_000..40_000)));
    let build = |workers, now| {
        let job = resumed(conf(workers), now, checkpoint.path());
        let lines = job.text_file_stream(dir.path());
        lines.save_as_text_files(out.path().join("lines"));
        (job.capture_in_order(&lines), lines, job)
    };
    let (first, lines, job) = build(3, 0);
    crash_after_output(&lines);
    job.advance(1).unwrap_err();

    append(dir.path().join("a"), "new\n");
    std::fs::rename(dir.path().join("a"), dir.path().join("renamed")).unwrap();
    let (second, _, job) = build(2, 2);
    job.advance(1).unwrap();
    let later = [(Time::from_millis(2000), vec![]), (Time::from_millis(3000), vec!["new".into()])];
    assert_eq!(second.take(), [first.take(), later.to_vec()].concat());
    assert_eq!(
        saved(out.path()).iter().map(|(_, lines)| lines.len()).collect::<Vec<_>>(),
        [40_000, 1]
    );
}

#[test]
fn a_replay_never_reads_other_bytes() {
    type Mishap = fn(&Path) -> std::io::Result<()>;
    let mishaps: [(Mishap, _); 3] = [
        (|file| std::fs::remove_file(file), "is gone"),
        (|file| std::fs::write(file, "a\nX\n"), "has changed"),
        (|file| std::fs::write(file, "a"), "has changed"),
    ];
    for (mishap, complaint) in mishaps {
        let dir = tempfile::tempdir().unwrap();
        let checkpoint = tempfile::tempdir().unwrap();
        append(dir.path().join("input"), "a\nb\n");
        let job = resumed(conf(1), 0, checkpoint.path());
        crash_after_output(&job.text_file_stream(dir.path()));
        job.advance(1).unwrap_err();
        mishap(&dir.path().join("input")).unwrap();
        let job = resumed(conf(1), 1, checkpoint.path());
        let lines = job.capture(&job.text_file_stream(dir.path()));
        assert_says(job.advance(1).unwrap_err(), &["input", complaint]);
        assert_eq!(lines.take(), []);
    }
}

#[test]
fn a_bad_file_can_be_mended_and_the_job_restarted() {
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = tempfile::tempdir().unwrap();
    let run = |content: &[u8]| {
        std::fs::write(dir.path().join("a"), content).unwrap();
        let job = resumed(conf(2), 0, checkpoint.path());
        let lines = job.capture(&job.text_file_stream(dir.path()));
        job.advance(1).map(|()| lines.take_records())
    };
    run(b"a\n\xff\n").unwrap_err();
    assert_eq!(run(b"a\nb\n").unwrap(), [["a", "b"]]);
}

#[test]
fn receivers_write_ahead_unless_told_not_to() {
    for (level, expected) in
        [(StorageLevel::MemoryAndDisk, vec![1, 2]), (StorageLevel::MemoryOnly, vec![2])]
    {
        let checkpoint = tempfile::tempdir().unwrap();
        let mut output = Vec::new();
        for run in 1..=2 {
            let job = resumed(conf(run), 0, checkpoint.path());
            let (sender, numbers) = job.channel_stream();
            let captured = job.capture(&numbers.storage_level(level));
            sender.send(run).unwrap();
            run_batches(&job, run - 1).unwrap();
            output.extend(captured.take_records().concat());
        }
        assert_eq!(output, expected);
    }
}

#[test]
fn windows_stay_open_and_in_phase_across_a_stop_and_a_day_of_downtime() {
    let checkpoint = tempfile::tempdir().unwrap();
    let build = |now, input| {
        let job = resumed(conf(2), now, checkpoint.path());
        (job.capture(&job.queue_stream(input).window(10 * SECOND, 10 * SECOND)), events(&job), job)
    };
    let (windows, _, job) = build(3, vec![vec![1]]);
    job.start().unwrap();
    job.stop_gracefully().unwrap();
    assert_eq!(windows.take(), []);
    let (windows, events, job) = build(86_400, vec![vec![2]]);
    job.advance(3).unwrap();
    assert_eq!(
        windows.take(),
        [(Time::from_millis(13_000), vec![1]), (Time::from_millis(86_403_000), vec![2])]
    );
    assert!(events.try_iter().filter(|event| matches!(event, Event::BatchStarted(_))).count() < 10);
}

#[test]
fn an_idle_batch_writes_nothing_and_a_small_change_little() {
    let checkpoint = tempfile::tempdir().unwrap();
    let queue = BatchQueue::from(vec![(0..20_000).collect()]);
    let job = resumed(conf(2), 0, checkpoint.path());
    let keys = job.queue_stream(&queue);
    job.capture(&running_totals::<u32>(&keys));
    job.capture(
        &keys
            .key_by(|&key| key)
            .update_state_by_key(|_, new, n| Some(n.unwrap_or(0) + new.len()))
            .filter(|&(_, count)| count == 0),
    );
    let size = || {
        names(checkpoint.path())
            .iter()
            .map(|name| checkpoint.path().join(name).metadata().unwrap().len())
            .sum::<u64>()
    };
    job.advance(1).unwrap();
    let before = size();
    job.advance(5).unwrap();
    assert_eq!(size(), before);
    queue.push(vec![7]).unwrap();
    job.advance(1).unwrap();
    assert!((before + 1..before + 1000).contains(&size()));
}

#[test]
fn one_job_at_a_time_has_a_checkpoint_and_another_can_wait_for_it() {
    let checkpoint = tempfile::tempdir().unwrap();
    let build = |conf| {
        let job = resumed(conf, 0, checkpoint.path());
        job.capture(&job.rate_stream(1));
        job
    };
    let first = build(conf(1));
    let patient = build(conf(1).wait_for_checkpoint(HOUR));
    first.start().unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| patient.start());
        assert!(matches!(
            build(conf(1)).start().unwrap_err().checkpoint_error(),
            Some(CheckpointError::InUse { .. })
        ));
        first.stop_now().unwrap();
        waiting.join().unwrap().unwrap();
    });
}

#[test]
fn from_checkpoint_insists_on_one_and_takes_its_interval() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("checkpoint");
    let missing = StreamingContext::from_checkpoint(conf(1), &dir).unwrap_err();
    assert!(
        matches!(missing.checkpoint_error(), Some(CheckpointError::Missing { .. }))
            && !dir.exists()
    );
    let job = TestJob::new(conf(1), HOUR).unwrap();
    job.capture(&job.rate_stream(0));
    job.checkpoint(&dir).unwrap();
    run_batches(&job, 0).unwrap();
    assert_eq!(StreamingContext::from_checkpoint(conf(1), &dir).unwrap().batch_interval(), HOUR);
}

#[test]
fn a_directory_that_cannot_be_written_fails_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let job = resumed(conf(1), 0, &file.path().join("checkpoint"));
    job.capture(&job.rate_stream(1));
    let error: Error = job.start().unwrap_err();
    assert!(matches!(error.checkpoint_error(), Some(CheckpointError::Io { .. })), "{error}");
}

#[test]
fn logged_input_goes_whole_into_the_first_batch_whatever_the_budget() {
    let checkpoint = tempfile::tempdir().unwrap();
    let sizes = [2000, 0, 0].map(|records| {
        let job = resumed(conf(1).memory_budget(1), 0, checkpoint.path());
        let (sender, lines) = job.channel_stream();
        let output = job.capture(&lines);
        sender.send_all(vec!["x".repeat(1000); records]).unwrap();
        run_batches(&job, usize::from(records == 0)).unwrap();
        output.take_records().concat().len()
    });
    assert_eq!(sizes, [0, 2000, 0]);
}

#[test]
fn compaction_drops_logged_input_once_it_is_committed() {
    let checkpoint = tempfile::tempdir().unwrap();
    let counts = [20, 0].map(|records| {
        let job = resumed(conf(1), 0, checkpoint.path());
        let (sender, lines) = job.channel_stream();
        let counts = job.capture(&lines.count());
        job.start().unwrap();
        sender.send_all(vec!["x".repeat(1 << 20); records]).unwrap();
        job.advance(1).unwrap();
        job.stop_now().unwrap();
        counts.take_records().concat()
    });
    assert_eq!(counts, [[20], [0]]);
    assert!(contents(checkpoint.path()).values().all(|file| file.len() < 1000));
}

#[test]
fn a_sudden_stop_logs_every_batch_that_a_queue_has_accepted() {
    let checkpoint = tempfile::tempdir().unwrap();
    let outputs = [vec![vec![1], vec![2], vec![3]], vec![]].map(|batches| {
        let ticks = usize::from(batches.is_empty());
        let job = resumed(conf(1), 0, checkpoint.path());
        let output = job.capture(&job.queue_stream(batches));
        run_batches(&job, ticks).unwrap();
        output.take_records().concat()
    });
    assert_eq!(outputs, [vec![], vec![1, 2, 3]]);
}

#[test]
fn logged_input_that_gives_no_record_is_committed_too() {
    let checkpoint = tempfile::tempdir().unwrap();
    let (server, port) = crate::sockets::server();
    let job = resumed(conf(1), 0, checkpoint.path());
    job.capture(&job.socket_format_stream("127.0.0.1", port, Format::<u8>::json()));
    let events = events(&job);
    job.start().unwrap();
    let mut client = crate::sockets::accept(&server);
    std::io::Write::write_all(&mut client, b"\n").unwrap();
    job.advance(1).unwrap();
    let first = Time::from_millis(1000);
    assert!(
        events.try_iter().any(|event| matches!(event, Event::Checkpointed(time) if time == first))
    );
}

#[test]
fn an_uncommitted_batch_is_read_where_it_was_after_the_path_has_changed() {
    let old = tempfile::tempdir().unwrap();
    let new = tempfile::tempdir().unwrap();
    let checkpoint = tempfile::tempdir().unwrap();
    append(old.path().join("a"), "old\n");
    append(new.path().join("a"), "new\n");
    let job = resumed(conf(1), 0, checkpoint.path());
    crash_after_output(&job.text_file_stream(old.path()));
    job.advance(1).unwrap_err();
    let job = resumed(conf(1), 1, checkpoint.path());
    let lines = job.capture(&job.text_file_stream(new.path()));
    job.advance(1).unwrap();
    assert_eq!(lines.take_records(), [["old"], ["new"]]);
}

#[test]
fn a_bad_line_can_be_mended_though_its_file_shares_a_stream_with_a_channel() {
    for (workers, sent) in [(2, &[][..]), (1, &["y"])] {
        let dir = tempfile::tempdir().unwrap();
        let checkpoint = tempfile::tempdir().unwrap();
        let run = |content: &str, sent: &[&str]| {
            std::fs::write(dir.path().join("a"), content).unwrap();
            let job = resumed(conf(workers), 0, checkpoint.path());
            // In this order, the channel's record is read first.
            let file = job.text_file_stream(dir.path());
            let (sender, channel) = job.channel_stream();
            for &line in sent {
                sender.send(Text::from(line)).unwrap();
            }
            let numbers = file.union(&channel).try_map(|line| Ok(line.parse::<u8>()?));
            let policy = if content.contains('x') { OnBadRecord::Stop } else { OnBadRecord::Skip };
            let numbers = job.capture(&numbers.on_bad_record(policy));
            job.advance(1).map(|()| numbers.take_records().concat())
        };
        run("1\nx\n", sent).unwrap_err();
        assert_eq!(run("1\n2\n", &[]).unwrap(), [1, 2]);
    }
}

#[test]
fn a_dated_backup_beside_the_output_is_not_taken_for_a_batch() {
    let out = tempfile::tempdir().unwrap();
    let job = job(1);
    std::fs::create_dir(out.path().join("counts-20270101083000")).unwrap();
    job.queue_stream(vec![vec![1]]).save_as_text_files(out.path().join("counts"));
    job.advance(1).unwrap();
    assert!(out.path().join("counts-1000").exists());
}
