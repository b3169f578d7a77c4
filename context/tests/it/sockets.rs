//! Sockets in a whole job, which reads between ticks and stops. `microbeat-live` tests the rest.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::*;

pub(crate) fn server() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub(crate) fn accept(server: &TcpListener) -> TcpStream {
    let (client, _) = server.accept().unwrap();
    client.set_nodelay(true).unwrap();
    client
}

#[test]
fn it_connects_again_and_says_so() {
    let (server, port) = server();
    let job = job(1);
    let lines = job.capture(&job.socket_text_stream("127.0.0.1", port));
    let events = events(&job);
    job.start().unwrap();
    accept(&server).write_all(b"one\n").unwrap();
    let lost = events.iter().find_map(|event| match event {
        Event::ReceiverError(notice) => Some(notice.message),
        _ => None,
    });
    assert_says(lost.unwrap(), &[&format!("127.0.0.1:{port}"), "connecting again"]);
    let mut second = accept(&server);
    second.write_all(b"two\n").unwrap();
    job.advance(1).unwrap();
    assert_eq!(lines.take_records(), [["one", "two"]]);
}

#[test]
fn a_stop_under_an_hourly_interval_saves_all_and_a_restart_at_once_does_not_collide() {
    let out = tempfile::tempdir().unwrap();
    let (server, port) = server();
    for word in ["first", "second"] {
        let job = TestJob::new(conf(2), HOUR).unwrap();
        let events = events(&job);
        job.socket_text_stream("127.0.0.1", port).save_as_text_files(out.path().join("w"));
        job.start().unwrap();
        let mut client = accept(&server);
        assert!(events.iter().any(|event| matches!(event, Event::Notice(_))));
        write!(client, "{word}\nunfinish").unwrap();
        job.stop_gracefully().unwrap();
        assert_says(notices(&events), &["8 bytes into a record"]);
    }
    assert_eq!(names(out.path()), ["w-3600000", "w-7200000"]);
    assert_eq!(
        saved(out.path()).into_iter().map(|(_, lines)| lines).collect::<Vec<_>>(),
        [["first"], ["second"]]
    );
}

#[test]
fn good_lines_are_output_before_a_bad_one_stops_the_job() {
    let (server, port) = server();
    let job = job(2);
    let lines = job.capture(&job.socket_text_stream("127.0.0.1", port));
    job.start().unwrap();
    let mut client = accept(&server);
    client.write_all(b"a\ncaf\xe9\nb\n").unwrap();
    assert_says(
        job.await_termination().unwrap_err(),
        &["socket_stream", "line 2 from 127.0.0.1", "not valid UTF-8", "OnBadRecord::Skip"],
    );
    assert_eq!(lines.take_records(), [["a", "b"]]);
}

#[test]
fn an_endless_line_is_refused_or_skipped() {
    let run = |policy| {
        let (server, port) = server();
        let job = TestJob::new(conf(1).drain(true).on_bad_record(policy), SECOND).unwrap();
        let format = Format::text().max_line(1000);
        let lines = job.capture(&job.socket_format_stream("127.0.0.1", port, format));
        job.start().unwrap();
        // A job that stops hangs up before it has read all of this.
        let _ = accept(&server).write_all(&[&b"a\n"[..], &vec![b'x'; 3 << 20], b"\nb\n"].concat());
        job.await_termination().map(|()| lines.take_records().concat())
    };
    let error = run(OnBadRecord::Stop).unwrap_err();
    assert_says(error, &["line 2", "longer than the limit of 1000 bytes"]);
    assert_eq!(run(OnBadRecord::Skip).unwrap(), ["a", "b"]);
}
