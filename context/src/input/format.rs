use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use microbeat_dstream::{BoxError, Data, Emitter, Text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::framing::{EXCERPT, Framing};
use super::line_feeds;

const DEFAULT_MAX_LINE: usize = 64 << 20;
/// Lines are found in this many bytes at a time, which are then still in the first-level cache.
const PIECE: usize = 8 << 10;

type Parser<T> = dyn Fn(Framing, &[u8], &mut Locate<'_>, &mut Emitter<'_, T>) -> Result<(), BoxError>
    + Send
    + Sync;

/// Gives the position of a block's record, from its index.
pub(super) type Locate<'a> = dyn FnMut(u64) -> String + 'a;

/// How the bytes of files, a socket or standard input become records.
///
/// Text is UTF-8 unless a byte-order mark or [`encoding`](Self::encoding) says otherwise, and lines
/// end in LF or CRLF. A line that is invalid, too long or does not parse is a bad record.
///
/// ```
/// use microbeat::{encoding_rs::WINDOWS_1252, prelude::*};
///
/// #[derive(Clone, serde::Deserialize)]
/// struct Click {
///     user: String,
/// }
/// # let ssc = StreamingContext::with_master("local", "doc", Duration::from_secs(1))?;
/// let clicks: DStream<Click> = ssc.input(Files::new("clicks/*.jsonl", Format::json()));
/// let legacy = ssc.socket_format_stream("localhost", 9999, Format::text().encoding(WINDOWS_1252));
/// # Ok::<(), microbeat::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Format<T> {
    pub(super) framing: Framing,
    parser: Arc<Parser<T>>,
}

impl Format<Text> {
    /// Each line, without its end.
    pub fn text() -> Self {
        Self::lines(
            #[inline(always)]
            |line| Ok(Some(line.into())),
        )
    }
}

impl Format<Vec<u8>> {
    /// Binary records of `length` bytes each. Input that ends inside one makes a bad record.
    pub fn fixed_length(length: usize) -> Self {
        let parser =
            move |_, block: &[u8], locate: &mut Locate<'_>, out: &mut Emitter<'_, Vec<u8>>| {
                let records = block.chunks_exact(length);
                let (whole, rest) = (records.len() as u64, records.remainder());
                out.emit_all(records.map(<[u8]>::to_vec))?;
                match rest.len() {
                    0 => Ok(()),
                    short => out.reject(
                        locate(whole),
                        format_args!("it has only {short} of its {length} bytes"),
                        rest,
                    ),
                }
            };
        Self { framing: Framing::Fixed(length), parser: Arc::new(parser) }
    }
}

impl<T: Data> Format<T> {
    /// JSON Lines. Blank lines are passed over.
    pub fn json() -> Self
    where
        T: DeserializeOwned,
    {
        Self::lines(|line| match line.trim_ascii_start() {
            "" => Ok(None),
            _ => serde_json::from_str(line).map(Some).map_err(|error| {
                // The parser sees one line at a time, so its own line number is always 1.
                let cause = error.to_string().replace(" at line 1 column ", " at column ");
                let rule = if line.contains('\r') {
                    "lines must end in LF or CRLF, not CR"
                } else {
                    "each line must be one whole JSON record"
                };
                format!("{cause} ({rule})").into()
            }),
        })
    }

    /// Lines that `parse` turns into records, or passes over with `None`.
    pub fn lines(
        parse: impl Fn(&str) -> Result<Option<T>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let parser =
            move |framing, block: &[u8], locate: &mut Locate<'_>, out: &mut Emitter<'_, T>| {
                read_lines(framing, block, &parse, locate, out)
            };
        Self {
            framing: Framing::Lines { encoding: UTF_8, max: DEFAULT_MAX_LINE },
            parser: Arc::new(parser),
        }
    }

    /// The encoding of input that has no byte-order mark.
    pub fn encoding(mut self, named: &'static Encoding) -> Self {
        if let Framing::Lines { encoding, .. } = &mut self.framing {
            *encoding = named;
        }
        self
    }

    /// The longest line, in bytes without its end. By default, 64 MiB.
    pub fn max_line(mut self, bytes: usize) -> Self {
        if let Framing::Lines { max, .. } = &mut self.framing {
            *max = bytes;
        }
        self
    }

    pub(super) fn check(&self) -> Result<(), BoxError> {
        if self.framing.unit() == 0 {
            Err("a fixed record length must not be zero".into())
        } else {
            Ok(())
        }
    }

    pub(super) fn read(
        &self,
        about: &About,
        bytes: &[u8],
        locate: &mut Locate<'_>,
        out: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        out.weigh(bytes.len());
        match &about.defect {
            Some(cause) => out.reject(locate(0), cause, bytes),
            None => (self.parser)(self.framing_of(about), bytes, locate, out),
        }
    }

    pub(super) fn framing_of(&self, about: &About) -> Framing {
        let found = about.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        self.clone().encoding(found.unwrap_or(UTF_8)).framing
    }
}

/// What the cutting of a block found out about it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct About {
    /// Unless it is UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encoding: Option<String>,
    /// If set, the block is one bad record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) defect: Option<String>,
}

impl About {
    pub(super) fn new(framing: Framing, defect: Option<String>) -> Self {
        Self {
            encoding: (framing.encoding() != UTF_8).then(|| framing.encoding().name().to_owned()),
            defect,
        }
    }
}

fn read_lines<T: Data>(
    framing: Framing,
    block: &[u8],
    parse: &impl Fn(&str) -> Result<Option<T>, BoxError>,
    locate: &mut Locate<'_>,
    out: &mut Emitter<'_, T>,
) -> Result<(), BoxError> {
    let Framing::Lines { encoding, max } = framing else {
        unreachable!("lines have the framing of lines")
    };
    let mut start = 0;
    if encoding == UTF_8
        && block.len() <= max
        && let Ok(text) = simdutf8::basic::from_utf8(block)
    {
        let (mut ends, mut first) = (Vec::new(), 0);
        for (from, piece) in (0..).step_by(PIECE).zip(block.chunks(PIECE)) {
            line_feeds::find(piece, from - start, &mut ends);
            let (rest, is_last) = (&text[start..], from + piece.len() == block.len());
            ends.extend((is_last && !piece.ends_with(b"\n")).then_some(rest.len()));
            parse_lines(rest, &ends, parse, out, &mut |nth, line, cause, out| {
                out.reject(locate(first + nth), cause, line.as_bytes())
            })?;
            first += ends.len() as u64;
            start += ends.last().map_or(0, |end| end + 1);
        }
        return Ok(());
    }
    let newline = framing.newline();
    let carriage_return: Vec<u8> =
        newline.iter().map(|&byte| if byte == b'\n' { b'\r' } else { byte }).collect();
    for (index, end) in (0..).zip(framing.ends(block).chain([block.len()])) {
        let raw @ [_, ..] = &block[std::mem::replace(&mut start, end)..end] else { break };
        let raw = raw.strip_suffix(newline).unwrap_or(raw);
        let bare = raw.strip_suffix(&carriage_return[..]).unwrap_or(raw);
        if bare.len() > max {
            out.reject(locate(index), framing.too_long(), &bare[..bare.len().min(EXCERPT)])?;
        } else if let Some(line) = encoding.decode_without_bom_handling_and_without_replacement(raw)
        {
            parse_lines(&line, &[line.len()], parse, out, &mut |_, _, cause, out| {
                out.reject(locate(index), cause, bare)
            })?;
        } else {
            let cause = format_args!(
                "the line is not valid {}; if it is in another encoding, name that with `Format::encoding`",
                encoding.name()
            );
            out.reject(locate(index), cause, bare)?;
        }
    }
    Ok(())
}

/// Takes a line that did not parse, after its number in the text.
type Reject<'a, T> =
    dyn FnMut(u64, &str, BoxError, &mut Emitter<'_, T>) -> Result<(), BoxError> + 'a;

/// The only place that calls `parse`, so that it is inlined whatever its size. A record that is
/// returned through memory stalls the processor when it is moved on.
#[inline(never)]
fn parse_lines<T: Data>(
    text: &str,
    ends: &[usize],
    parse: &impl Fn(&str) -> Result<Option<T>, BoxError>,
    out: &mut Emitter<'_, T>,
    reject: &mut Reject<'_, T>,
) -> Result<(), BoxError> {
    let mut start = 0;
    for (nth, &end) in (0..).zip(ends) {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        let line = line.strip_suffix('\r').unwrap_or(line);
        match parse(line) {
            Ok(Some(record)) => out.emit(record)?,
            Ok(None) => {}
            Err(cause) => reject(nth, line, cause, out)?,
        }
    }
    Ok(())
}
