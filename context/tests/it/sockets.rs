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
fn lines_and_characters_may_be_split_anywhere() {
    let text = "\u{feff}語 a\r\n\nb🦀\nlast";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let ((server, port), job) = (server(), job(2));
        let lines = job.capture_in_order(&job.socket_text_stream("localhost", port));
        job.start().unwrap();
        let mut client = accept(&server);
        for byte in bytes {
            client.write_all(&[*byte]).unwrap();
            job.advance(1).unwrap();
        }
        assert_eq!(lines.take_records().concat(), ["語 a", "", "b🦀"]);
        drop(client);
        job.advance(1).unwrap();
        assert_eq!(lines.take_records(), [["last"]]);
    }
}

#[test]
fn it_connects_again_and_says_so() {
    let ((server, port), job) = (server(), job(1));
    let (lines, events) = (job.capture(&job.socket_text_stream("127.0.0.1", port)), events(&job));
    job.start().unwrap();
    accept(&server).write_all(b"one\n").unwrap();
    let lost = events.iter().find_map(|event| {
        if let Event::ReceiverError(notice) = event { Some(notice.message) } else { None }
    });
    assert_says(lost.unwrap(), &[&format!("127.0.0.1:{port}"), "connecting again"]);
    let mut second = accept(&server);
    second.write_all(b"two\n").unwrap();
    job.advance(1).unwrap();
    assert_eq!(lines.take_records(), [["one", "two"]]);
}

#[test]
fn one_worker_serves_ten_sockets() {
    let ((server, port), job) = (server(), job(1));
    let streams: Vec<_> = (0..10).map(|_| job.socket_text_stream("127.0.0.1", port)).collect();
    let counts = job.capture(&streams[0].union_all(&streams[1..]).count());
    job.start().unwrap();
    let clients: Vec<_> = (0..10).map(|_| accept(&server)).collect();
    clients.iter().for_each(|mut client| client.write_all(b"a\nb\n").unwrap());
    job.advance(1).unwrap();
    assert_eq!(counts.take_records(), [[20]]);
}

#[test]
fn a_stop_under_an_hourly_interval_saves_all_and_a_restart_at_once_does_not_collide() {
    let (out, (server, port)) = (tempfile::tempdir().unwrap(), server());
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
    let ((server, port), job) = (server(), job(2));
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
    for policy in [OnBadRecord::Stop, OnBadRecord::Skip] {
        let ((server, port), job) =
            (server(), TestJob::new(conf(1).drain(true).on_bad_record(policy), SECOND).unwrap());
        let lines = job.capture(&job.socket_format_stream(
            "127.0.0.1",
            port,
            Format::text().max_line(1000),
        ));
        job.start().unwrap();
        let mut client = accept(&server);
        let _may_be_cut_off =
            client.write_all(&[&b"a\n"[..], &vec![b'x'; 3 << 20], b"\nb\n"].concat());
        drop(client);
        match job.await_termination() {
            Ok(()) => assert_eq!(
                (policy, lines.take_records().concat()),
                (OnBadRecord::Skip, vec!["a".into(), "b".into()])
            ),
            Err(error) => assert_says(error, &["line 2", "longer than the limit of 1000 bytes"]),
        }
    }
}

#[test]
fn a_decoder_of_the_users_own_cuts_the_bytes() {
    let ((server, port), job) = (server(), job(2));
    let messages =
        job.capture(&job.socket_stream("127.0.0.1", port, |bytes| match usize::from(bytes[0]) {
            255 => Err("no such length".into()),
            length => Ok(bytes.get(1..=length).map(|message| (message.to_vec(), 1 + length))),
        }));
    job.start().unwrap();
    let mut client = accept(&server);
    client.write_all(&[1, 7, 2, 8]).unwrap();
    job.advance(1).unwrap();
    client.write_all(&[9, 255]).unwrap();
    assert_says(job.await_termination().unwrap_err(), &["at byte 5", "no such length"]);
    assert_eq!(messages.take_records(), [[vec![7]], [vec![8, 9]]]);
}
