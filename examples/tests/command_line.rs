//! The examples as scripts see them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

fn example(name: &str, args: &str) -> Command {
    let mut command =
        Command::new(Path::new(env!("CARGO_BIN_EXE_file_word_count")).with_file_name(name));
    command
        .args(args.split_whitespace())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[track_caller]
fn assert_ends(output: std::io::Result<Output>, code: i32, says: &str) {
    let Output { status, stdout, stderr } = output.unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(
        status.code() == Some(code) && text.contains(says) && !text.contains("panicked"),
        "{status}: {text}"
    );
}

#[test]
fn each_example_feeds_itself() {
    let examples = [
        ("network_word_count", "(\"silence\", 1)"),
        ("file_word_count", "(\"silence\", 1)"),
        ("stateful_word_count", "(\"to\", 4)"),
        ("windowed_word_count", "(\"silence\", 1)"),
        ("access_log_status", "(404, 1)"),
        ("user_visits", "(\"u1\", 2, \"/pricing\")"),
        ("event_counts", "(\"2024-05-01T10:00:00Z\", \"a\", 2)"),
        ("unpaid_orders", "(\"2024-05-01T10:00:00Z\", \"DE\", 1, 1)"),
        ("card_alerts", "(\"c1\", \"2024-05-01T10:01:05Z\")"),
        ("tokio_service", "\"/pricing\""),
    ];
    let running = examples.map(|(name, says)| (example(name, "").spawn().unwrap(), says));
    for (child, says) in running {
        assert_ends(child.wait_with_output(), 0, says);
    }
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_word_count_feeds_itself_through_a_mock_broker() {
    assert_ends(example("kafka_word_count", "").output(), 0, "(\"to\", 4)");
}

#[test]
fn the_exit_status_tells_usage_from_failure() {
    assert_ends(example("file_word_count", "--batch soon").output(), 2, "--batch");
    assert_ends(example("windowed_word_count", ". --window 1500ms").output(), 2, "1.5s");
    assert_ends(example("card_alerts", "kafka://no-topic").output(), 2, "kafka://BROKERS/TOPIC");
    assert_ends(example("file_word_count", "no-such-directory").output(), 1, "no-such-directory");
}

#[test]
fn print_has_sparks_banner_and_ten_records() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "a b c d e f g h i j k").unwrap();
    let output = example("file_word_count", ". --drain --workers 1 --batch 1h")
        .current_dir(&dir)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let rule = "-".repeat(43);
    assert!(lines[1].starts_with("Time: ") && lines[1].ends_with("00000 ms"), "{text}");
    assert_eq!(
        [lines[0], lines[2], lines[3], lines[12], lines[13], lines[14]],
        [&rule, &rule, "(\"a\", 1)", "(\"j\", 1)", "...", ""]
    );
}

#[test]
fn a_signal_stops_gracefully() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let args = format!("127.0.0.1 {} --batch 1h", server.local_addr().unwrap().port());
        let mut child =
            example("network_word_count", &args).env("RUST_LOG", "info").spawn().unwrap();
        let (mut client, _) = server.accept().unwrap();
        client.write_all(b"last last\n").unwrap();
        assert!(
            BufReader::new(child.stderr.as_mut().unwrap())
                .lines()
                .any(|line| line.unwrap().contains("connected"))
        );
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_ends(child.wait_with_output(), 0, "(\"last\", 2)");
    }
}

#[test]
fn a_second_signal_ends_a_job_that_is_stuck_in_an_output() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "x".repeat(2 << 20) + "\n").unwrap();
    let mut child = example("file_word_count", ". --batch 10ms")
        .current_dir(&dir)
        .env("RUST_LOG", "info")
        .spawn()
        .unwrap();
    // The word is larger than the pipe, which is read no further than the word's first letter.
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_until(b'x', &mut Vec::new()).unwrap();

    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let log = BufReader::new(child.stderr.as_mut().unwrap());
    assert!(log.lines().any(|line| line.unwrap().contains("stopping on a signal")));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_ends(child.wait_with_output(), 1, "did not stop within 2s");
}

#[test]
fn a_closed_standard_output_is_an_error_and_no_panic() {
    let (_, closed) = std::io::pipe().unwrap();
    assert_ends(
        example("file_word_count", "--batch 10ms").stdout(closed).output(),
        1,
        "standard output",
    );
}

#[test]
fn event_times_are_rfc_3339_with_an_offset() {
    let times = [
        ("2024-05-01t12:00:59.999+02:00", 0),
        ("2024-05-01 10:00:00Z", 0),
        ("2024-05-01T10:00:00", 1),
        ("1 May 2024 10:00 UTC", 1),
        ("9999-01-01T00:00:00Z", 1),
    ];
    for (time, code) in times {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("a"), format!("{{\"time\": \"{time}\", \"key\": \"k\"}}"))
            .unwrap();
        let says = if code == 0 { "(\"2024-05-01T10:00:00Z\", \"k\", 1)" } else { "1 of ./a" };
        assert_ends(
            example("event_counts", ". --window 1m --lateness 0s --drain")
                .current_dir(&dir)
                .output(),
            code,
            says,
        );
    }
}

/// A batch is committed to SQLite and then fails at the next output, as in a crash between the two.
#[cfg(feature = "sqlite")]
#[test]
fn sqlite_takes_a_replayed_batch_once_on_another_number_of_workers() {
    let dir = tempfile::tempdir().unwrap();
    let (_, closed) = std::io::pipe().unwrap();
    let run = |workers| {
        example(
            "sqlite_totals",
            &format!(
                "*.txt --db db --checkpoint checkpoint --drain --batch 1h --workers {workers}"
            ),
        )
    };
    std::fs::write(dir.path().join("a.txt"), "a b a\n").unwrap();
    assert_ends(run(3).current_dir(&dir).stdout(closed).output(), 1, "standard output");
    std::fs::write(dir.path().join("b.txt"), "a\n").unwrap();
    assert_ends(run(1).current_dir(&dir).output(), 0, "(\"a\", 2)");
    let db = rusqlite::Connection::open(dir.path().join("db")).unwrap();
    assert_eq!(
        db.query_row("SELECT count FROM totals WHERE word = 'a'", [], |row| row.get(0)),
        Ok(3)
    );
}
