//! Each source and sink beside the loop that one would write for it.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use microbeat::Output;
use microbeat::prelude::*;
use tempfile::{NamedTempFile, TempDir};

use crate::rig::{Input, Row, consume, count_job};

fn each_line(from: impl Read, mut take: impl FnMut(&str) -> u64) -> u64 {
    let mut from = BufReader::with_capacity(1 << 17, from);
    let mut line = String::new();
    let mut count = 0;
    while from.read_line(&mut line).unwrap() > 0 {
        count += take(line.trim_end_matches('\n'));
        line.clear();
    }
    count
}

/// Runs a job that drains its source.
fn drain(build: impl FnOnce(&StreamingContext) -> DStream<u64>) -> u64 {
    let conf = StreamingConf::new().workers(1).drain(true);
    let ssc = StreamingContext::new(conf, Duration::from_secs(3600)).unwrap();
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

type Pair = (Text, u64);

/// An input, and its records as two files.
pub(crate) struct Corpus {
    input: Input<Pair>,
    dir: TempDir,
    text: PathBuf,
    json: PathBuf,
}

impl Corpus {
    pub(crate) fn of(input: Input<Pair>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, line: fn(&Pair) -> String| {
            let path = dir.path().join(name);
            let mut file = BufWriter::new(File::create(&path).unwrap());
            for pair in input.records.iter() {
                writeln!(file, "{}", line(pair)).unwrap();
            }
            file.flush().unwrap();
            path
        };
        let text = write("text", |(key, value)| format!("{key} {value},{key} {key}"));
        let json = write("json", |pair| serde_json::json!(pair).to_string());
        Self { input, dir, text, json }
    }
}

fn open(path: &Path) -> File {
    File::open(path).unwrap()
}

fn owned(line: &str) -> u64 {
    consume([line.to_owned()])
}

pub(crate) fn sources(corpus: &Corpus) -> Vec<Row<'_>> {
    let Corpus { input, text, json, .. } = corpus;
    let lines = input.records.len();
    let from_text =
        |name, pipeline: fn(DStream<Text>) -> DStream<u64>, plain_loop: fn(&str) -> u64| {
            Row::new(
                name,
                lines,
                move || count_job(1, 1, |job| pipeline(job.text_file_stream(text))),
                move || each_line(open(text), plain_loop),
            )
        };
    let send_all = |send: &dyn Fn(Pair)| input.records.iter().cloned().for_each(send);
    vec![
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
            lines,
            move || {
                count_job(1, 1, |job| job.input(Files::new(json, Format::<Pair>::json())).count())
            },
            || each_line(open(json), |line| consume(serde_json::from_str::<Pair>(line))),
        ),
        Row::new(
            "socket_text_stream",
            lines,
            || served(text, |port| drain(|ssc| ssc.socket_text_stream("127.0.0.1", port).count())),
            || {
                served(text, |port| {
                    each_line(TcpStream::connect(("127.0.0.1", port)).unwrap(), owned)
                })
            },
        ),
        Row::new(
            "channel_stream",
            lines,
            move || {
                std::thread::scope(|scope| {
                    drain(|ssc| {
                        let (sender, pairs) = ssc.channel_stream();
                        scope.spawn(move || send_all(&|pair| sender.send(pair).unwrap()));
                        pairs.count()
                    })
                })
            },
            move || {
                let (sender, pairs) = std::sync::mpsc::sync_channel(100_000);
                std::thread::scope(|scope| {
                    scope.spawn(move || send_all(&|pair| sender.send(pair).unwrap()));
                    consume(pairs)
                })
            },
        ),
    ]
}

pub(crate) fn sinks(corpus: &Corpus) -> Vec<Row<'_>> {
    let input = &corpus.input;
    let saved = |write: fn(&mut BufWriter<File>, &Pair)| {
        // An output keeps every batch, so the loop too writes a new file for each.
        move |(): &mut (), batch: &[Pair]| {
            let (file, _) = NamedTempFile::new_in(&corpus.dir).unwrap().keep().unwrap();
            let mut file = BufWriter::with_capacity(1 << 17, file);
            consume(batch.iter().cloned().map(|pair| write(&mut file, &pair)))
        }
    };
    let with_output = |add_output: fn(&DStream<Pair>, &Path) -> Output| {
        let prefix = corpus.dir.path().join("out/batch");
        move |pairs| {
            add_output(&pairs, &prefix);
            pairs.count()
        }
    };
    let gathered = |(): &mut (), batch: &[Pair]| std::hint::black_box(batch.to_vec()).len() as u64;
    vec![
        input.row(
            "save_as_text_files",
            with_output(|pairs, prefix| pairs.save_as_text_files(prefix)),
            saved(|file, (key, value)| writeln!(file, "{key}\t{value}").unwrap()),
        ),
        input.row(
            "save_as_json_lines",
            with_output(|pairs, prefix| pairs.save_as_json_lines(prefix)),
            saved(|file, pair| {
                serde_json::to_writer(&mut *file, pair).unwrap();
                file.write_all(b"\n").unwrap();
            }),
        ),
        input.row(
            "foreach_batch",
            with_output(|pairs, _| pairs.foreach_batch(|_, _| Ok(()))),
            gathered,
        ),
        input.row(
            "foreach_partition",
            with_output(|pairs, _| pairs.foreach_partition(|_, _| Ok(()))),
            gathered,
        ),
    ]
}
