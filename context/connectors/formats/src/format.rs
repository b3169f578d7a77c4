use std::fmt::Display;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use microbeat_dstream::{BoxError, Data, Emitter, Text};
use serde::de::DeserializeOwned;

use crate::framing::Framing;
use crate::lines;
use crate::parser::{Locate, Parser};

const DEFAULT_MAX_LINE: usize = 64 << 20;

/// How the bytes of files, a socket or standard input become records.
///
/// Text is UTF-8 unless a byte-order mark or [`encoding`](Self::encoding) says otherwise, and lines
/// end in LF or CRLF. A line that is invalid, too long or does not parse is a bad record.
///
/// ```
/// # use microbeat_formats::{Format, encoding_rs};
/// #[derive(Clone, serde::Deserialize)]
/// struct Click {
///     user: String,
/// }
///
/// let clicks = Format::<Click>::json();
/// let legacy_text = Format::text().encoding(encoding_rs::WINDOWS_1252);
/// let numbers = Format::lines(|line| Ok(Some(line.parse::<u64>()?))).max_line(20);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Format<T>(Parser<T>);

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
        Self(Parser { framing: Framing::Fixed(length), parse_block: Arc::new(parse_fixed_length) })
    }
}

impl<T: Data> Format<T> {
    /// JSON Lines. Blank lines are passed over.
    pub fn json() -> Self
    where
        T: DeserializeOwned,
    {
        Self::lines(|line| {
            if line.trim_ascii_start().is_empty() {
                return Ok(None);
            }
            match serde_json::from_str(line) {
                Ok(record) => Ok(Some(record)),
                Err(error) => Err(explain_json_error(&error, line)),
            }
        })
    }

    /// Lines that `parse` turns into records, or passes over with `None`.
    pub fn lines(
        parse: impl Fn(&str) -> Result<Option<T>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self(Parser {
            framing: Framing::Lines { encoding: UTF_8, max_line: DEFAULT_MAX_LINE },
            parse_block: Arc::new(move |_, framing, block, locate, out| {
                lines::parse_block(framing, block, &parse, locate, out)
            }),
        })
    }

    /// The encoding of input that has no byte-order mark.
    pub fn encoding(mut self, named: &'static Encoding) -> Self {
        self.0.framing = self.0.framing.with_encoding(named);
        self
    }

    /// The longest line, in bytes without its end. By default, 64 MiB.
    pub fn max_line(mut self, bytes: usize) -> Self {
        if let Framing::Lines { max_line, .. } = &mut self.0.framing {
            *max_line = bytes;
        }
        self
    }
}

impl<T> From<Format<T>> for Parser<T> {
    fn from(format: Format<T>) -> Self {
        format.0
    }
}

fn parse_fixed_length(
    _: &dyn Display,
    framing: Framing,
    block: &[u8],
    locate: &mut Locate<'_>,
    out: &mut Emitter<'_, Vec<u8>>,
) -> Result<(), BoxError> {
    let length = framing.unit();
    let records = block.chunks_exact(length);
    let count = records.len() as u64;
    let rest = records.remainder();
    out.emit_all(records.map(<[u8]>::to_vec))?;
    if !rest.is_empty() {
        let cause = format!("it has only {} of its {length} bytes", rest.len());
        out.reject(locate(count), cause, rest)?;
    }
    Ok(())
}

#[cold]
fn explain_json_error(error: &serde_json::Error, line: &str) -> BoxError {
    // The parser sees one line at a time, so its own line number is always 1.
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    let rule = if line.contains('\r') {
        "lines must end in LF or CRLF, not CR"
    } else {
        "each line must be one whole JSON record"
    };
    format!("{cause} ({rule})").into()
}
