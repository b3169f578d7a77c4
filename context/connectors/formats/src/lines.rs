//! Splits a block into lines, decodes them, and hands each to a format's function.

use encoding_rs::UTF_8;
use microbeat_dstream::{BoxError, Data, Emitter};

use crate::framing::{EXCERPT_BYTES, Framing};
use crate::line_feeds;
use crate::parser::Locate;

/// Lines are found in this many bytes at a time, which are then still in the first-level cache.
const PIECE_BYTES: usize = 8 << 10;

pub(crate) fn parse_block<T: Data>(
    framing: Framing,
    block: &[u8],
    parse: &impl Fn(&str) -> Result<Option<T>, BoxError>,
    locate: &mut Locate<'_>,
    out: &mut Emitter<'_, T>,
) -> Result<(), BoxError> {
    let Framing::Lines { encoding, max_line } = framing else {
        unreachable!("lines have the framing of lines")
    };
    // Nearly every block can be checked as a whole.
    if encoding == UTF_8
        && block.len() <= max_line
        && let Ok(text) = simdutf8::basic::from_utf8(block)
    {
        return parse_valid_block(text, parse, locate, out);
    }

    let mut start = 0;
    for (index, end) in (0..).zip(framing.ends(block).chain([block.len()])) {
        if start == end {
            break;
        }
        let line = &block[start..end];
        start = end;
        let line = line.strip_suffix(framing.line_feed()).unwrap_or(line);
        let content = line.strip_suffix(framing.carriage_return()).unwrap_or(line);
        if content.len() > max_line {
            let excerpt = &content[..content.len().min(EXCERPT_BYTES)];
            out.reject(locate(index), framing.too_long(), excerpt)?;
            continue;
        }
        let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(line) else {
            let cause = format!(
                "the line is not valid {}; if it is in another encoding, name that with \
                 `Format::encoding`",
                encoding.name()
            );
            out.reject(locate(index), cause, content)?;
            continue;
        };
        parse_lines(&text, &[text.len()], parse, out, &mut |_, _, cause, out| {
            out.reject(locate(index), cause, content)
        })?;
    }
    Ok(())
}

fn parse_valid_block<T: Data>(
    text: &str,
    parse: &impl Fn(&str) -> Result<Option<T>, BoxError>,
    locate: &mut Locate<'_>,
    out: &mut Emitter<'_, T>,
) -> Result<(), BoxError> {
    let mut ends = Vec::new();
    let mut parsed_bytes = 0;
    let mut parsed_lines = 0;
    for (index, piece) in text.as_bytes().chunks(PIECE_BYTES).enumerate() {
        let piece_start = index * PIECE_BYTES;
        let rest = &text[parsed_bytes..];
        line_feeds::find(piece, piece_start - parsed_bytes, &mut ends);
        let is_last = piece_start + piece.len() == text.len();
        if is_last && !piece.ends_with(b"\n") {
            ends.push(rest.len());
        }
        parse_lines(rest, &ends, parse, out, &mut |index, line, cause, out| {
            out.reject(locate(parsed_lines + index), cause, line.as_bytes())
        })?;
        parsed_lines += ends.len() as u64;
        if let Some(end) = ends.last() {
            parsed_bytes += end + 1;
        }
    }
    Ok(())
}

/// Takes the index of a line that did not parse, the line, and the cause.
type Reject<'a, T> =
    dyn FnMut(u64, &str, BoxError, &mut Emitter<'_, T>) -> Result<(), BoxError> + 'a;

/// This is the only place that calls `parse`, so that `parse` is inlined whatever its size. A record
/// that is returned through memory stalls the processor when it is moved on.
#[inline(never)]
fn parse_lines<T: Data>(
    text: &str,
    ends: &[usize],
    parse: &impl Fn(&str) -> Result<Option<T>, BoxError>,
    out: &mut Emitter<'_, T>,
    reject: &mut Reject<'_, T>,
) -> Result<(), BoxError> {
    let mut start = 0;
    for (index, &end) in (0..).zip(ends) {
        let line = &text[start..end];
        start = end + 1;
        let line = line.strip_suffix('\r').unwrap_or(line);
        match parse(line) {
            Ok(Some(record)) => out.emit(record)?,
            Ok(None) => {}
            Err(cause) => reject(index, line, cause, out)?,
        }
    }
    Ok(())
}
