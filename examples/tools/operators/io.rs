//! Each source and sink beside the loop that one would write for it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use microbeat::prelude::*;

use crate::rig::{Input, Row, consume, count_job, time};

fn each_line(from: impl Read, mut take: impl FnMut(&str) -> u64) -> u64 {
    let (mut from, mut line, mut count) =
        (BufReader::with_capacity(1 << 17, from), String::new(), 0);
    while from.read_line(&mut line).unwrap() > 0 {
        count += take(line.trim_end_matches('\n'));
        line.clear();
    }
    count
}

/// Runs a job that drains its source.
fn drain(build: impl FnOnce(&StreamingContext) -> DStream<u64>) -> u64 {
    let ssc = StreamingContext::new(
        StreamingConf::new().workers(1).drain(true),
        Duration::from_secs(3600),
    )
    .unwrap();
    let counts = build(&ssc).to_channel(1000);
    ssc.start().unwrap();
    counts.flat_map(|(_, counts)| counts).sum()
}

/// Serves `file` to one client, and runs `read` on its port.
fn served(file: &Path, read: impl FnOnce(u16) -> u64) -> u64 {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut File::open(file)?, &mut server.accept()?.0));
        read(server.local_addr().unwrap().port())
    })
}

pub(crate) fn rows(input: &Input<(Text, u64)>) -> Result<Vec<Row>, BoxError> {
    let (dir, count) = (tempfile::tempdir()?, input.records.len());
    let (text, json) = (dir.path().join("text"), dir.path().join("json"));
    std::fs::write(
        &text,
        input
            .records
            .iter()
            .map(|(key, value)| format!("{key} {value},{key} {key}\n"))
            .collect::<String>(),
    )?;
    std::fs::write(
        &json,
        input
            .records
            .iter()
            .map(|pair| serde_json::json!(pair).to_string() + "\n")
            .collect::<String>(),
    )?;
    let (open, owned) =
        (|path: &Path| File::open(path).unwrap(), |line: &str| consume([line.to_owned()]));
    let from_text =
        |name: &str, pipeline: fn(DStream<Text>) -> DStream<u64>, by_hand: fn(&str) -> u64| {
            Row::new(
                name,
                time(count, || count_job(1, 1, |job| pipeline(job.text_file_stream(&text)))),
                time(count, || each_line(open(&text), by_hand)),
            )
        };
    let saved = |write: fn(&mut BufWriter<File>, &(Text, u64))| {
        let path = dir.path().join("by-hand");
        move |(): &mut (), batch: &[(Text, u64)]| {
            let mut file = BufWriter::with_capacity(1 << 17, File::create(&path).unwrap());
            consume(batch.iter().cloned().map(|pair| write(&mut file, &pair)))
        }
    };
    let with = |add_output: fn(&DStream<(Text, u64)>, &Path)| {
        let prefix = dir.path().join("out/batch");
        move |pairs| {
            add_output(&pairs, &prefix);
            pairs.count()
        }
    };
    let send_all = |send: &dyn Fn((Text, u64))| input.records.iter().cloned().for_each(send);
    let (through_ours, through_std) = (
        || {
            std::thread::scope(|scope| {
                drain(|ssc| {
                    let (sender, pairs) = ssc.channel_stream();
                    scope.spawn(move || send_all(&|pair| sender.send(pair).unwrap()));
                    pairs.count()
                })
            })
        },
        || {
            let (sender, pairs) = std::sync::mpsc::sync_channel(100_000);
            std::thread::scope(|scope| {
                scope.spawn(move || send_all(&|pair| sender.send(pair).unwrap()));
                consume(pairs)
            })
        },
    );
    let gathered =
        |(): &mut (), batch: &[(Text, u64)]| std::hint::black_box(batch.to_vec()).len() as u64;
    Ok(vec![
        from_text("text_file_stream", |lines| lines.count(), owned),
        from_text(
            "Text::words",
            |lines| lines.flat_map(|line| line.words()).count(),
            |line| consume(line.split_ascii_whitespace()),
        ),
        from_text(
            "Text::split",
            |lines| lines.flat_map(|line| line.split(',')).count(),
            |line| consume(line.split(',')),
        ),
        Row::new(
            "Format::json",
            time(count, || {
                count_job(1, 1, |job| {
                    job.input(Files::new(&json, Format::<(Text, u64)>::json())).count()
                })
            }),
            time(count, || {
                each_line(open(&json), |line| consume(serde_json::from_str::<(Text, u64)>(line)))
            }),
        ),
        Row::new(
            "socket_text_stream",
            time(count, || {
                served(&text, |port| drain(|ssc| ssc.socket_text_stream("127.0.0.1", port).count()))
            }),
            time(count, || {
                served(&text, |port| {
                    each_line(TcpStream::connect(("127.0.0.1", port)).unwrap(), owned)
                })
            }),
        ),
        Row::new("channel_stream", time(count, through_ours), time(count, through_std)),
        input.race(
            "save_as_text_files",
            with(|pairs, prefix| drop(pairs.save_as_text_files(prefix))),
            saved(|file, (key, value)| writeln!(file, "{key}\t{value}").unwrap()),
        ),
        input.race(
            "save_as_json_lines",
            with(|pairs, prefix| drop(pairs.save_as_json_lines(prefix))),
            saved(|file, pair| {
                serde_json::to_writer(&mut *file, pair)
                    .map(|()| file.write_all(b"\n").unwrap())
                    .unwrap()
            }),
        ),
        input.race(
            "foreach_batch",
            with(|pairs, _| drop(pairs.foreach_batch(|_, _| Ok(())))),
            gathered,
        ),
        input.race(
            "foreach_partition",
            with(|pairs, _| drop(pairs.foreach_partition(|_, _| Ok(())))),
            gathered,
        ),
    ])
}
