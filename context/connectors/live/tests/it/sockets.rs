use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use microbeat_dstream::{DStream, EventWindows, Text, Time};
use microbeat_formats::Format;
use microbeat_live::{channel_source, decoding_socket_source, socket_source};
use microbeat_rig::{Captured, Rig, assert_says};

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

fn lines_from(rig: &Rig, host: &str, port: u16) -> DStream<Text> {
    rig.input(socket_source(host.into(), port, Format::text()))
}

#[test]
fn lines_and_characters_may_be_split_anywhere() {
    let text = "\u{feff}語 a\r\n\nb🦀\nlast";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let (server, port) = server();
        let mut rig = Rig::new(2);
        let lines = Captured::of(&lines_from(&rig, "localhost", port));
        rig.start().unwrap();
        let mut client = accept(&server);
        for byte in bytes {
            client.write_all(&[*byte]).unwrap();
            rig.advance(1).unwrap();
        }
        assert_eq!(lines.take_records(), ["語 a", "", "b🦀"]);
        drop(client);
        rig.advance(1).unwrap();
        assert_eq!(lines.take_batches(), [["last"]]);
    }
}

#[test]
fn each_connection_is_a_new_input_with_its_own_byte_order_mark() {
    let (server, port) = server();
    let mut rig = Rig::new(1);
    let lines = Captured::of(&lines_from(&rig, "127.0.0.1", port));
    rig.start().unwrap();
    for bytes in [&b"\xff\xfea\0\n\0"[..], b"b\n", b"\xef\xbb\xbfc\n"] {
        accept(&server).write_all(bytes).unwrap();
        rig.advance(1).unwrap();
        assert_says(rig.notices(), &["connected to", "the server closed it; connecting again"]);
    }
    assert_eq!(lines.take_batches(), [["a"], ["b"], ["c"]]);
}

#[test]
fn one_worker_serves_ten_sockets() {
    let (server, port) = server();
    let mut rig = Rig::new(1);
    let streams: Vec<_> = (0..10).map(|_| lines_from(&rig, "127.0.0.1", port)).collect();
    let counts = Captured::of(&streams[0].union_all(&streams[1..]).count());
    rig.start().unwrap();
    let mut clients: Vec<_> = (0..10).map(|_| accept(&server)).collect();
    for client in &mut clients {
        client.write_all(b"a\nb\n").unwrap();
    }
    rig.advance(1).unwrap();
    assert_eq!(counts.take_batches(), [[20]]);
}

#[test]
fn a_decoder_of_the_users_own_cuts_the_bytes() {
    let (server, port) = server();
    let source =
        decoding_socket_source("127.0.0.1".into(), port, |bytes| match usize::from(bytes[0]) {
            255 => Err("no such length".into()),
            length => Ok(bytes.get(1..=length).map(|message| (message.to_vec(), 1 + length))),
        });
    let mut rig = Rig::new(2);
    let messages = Captured::of(&rig.input(source));
    rig.start().unwrap();
    let mut client = accept(&server);
    client.write_all(&[1, 7, 2, 8]).unwrap();
    rig.advance(1).unwrap();
    client.write_all(&[9, 255]).unwrap();
    assert_says(rig.advance(1).unwrap_err(), &["at byte 5", "no such length"]);
    assert_eq!(messages.take_batches(), [[vec![7]], [vec![8, 9]]]);
}

#[test]
fn a_lost_connection_holds_the_watermark_and_a_silent_one_does_not() {
    const SECOND: Duration = Duration::from_secs(1);
    let closed_windows = |is_lost| {
        let (server, port) = server();
        let (sender, channel) = channel_source::<i64>();
        let mut rig = Rig::new(1);
        let seconds = rig
            .input(socket_source("127.0.0.1".into(), port, Format::json()))
            .union(&rig.input(channel))
            .event_time(|&second| Time::from_millis(second * 1000), Duration::ZERO)
            .idle_after(2 * SECOND);
        let counts = seconds.key_by(|_| ()).count_by_key(EventWindows::tumbling(10 * SECOND));
        let counts = Captured::of(&counts.map(|(_, (), count)| count));
        rig.start().unwrap();
        let mut client = accept(&server);
        client.write_all(b"1\n").unwrap();
        if is_lost {
            drop(server);
            client.shutdown(std::net::Shutdown::Both).unwrap();
        }
        for second in 10..20 {
            sender.send(second).unwrap();
            rig.advance(1).unwrap();
        }
        counts.take_records()
    };
    assert_eq!(closed_windows(false), [1]);
    assert_eq!(closed_windows(true), [0; 0]);
}
