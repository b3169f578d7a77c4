//! A decimal is a big-endian integer with a scale. Serde sees it as text, which loses nothing.

use crate::error::{Error, Result};

const MAX_BYTES: usize = size_of::<i128>();

pub(crate) fn to_text(bytes: &[u8], scale: u32) -> Result<String> {
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    let Some(padding) = MAX_BYTES.checked_sub(bytes.len()) else {
        return Err(Error::new("a decimal has more than 128 bits"));
    };
    let mut padded = [if is_negative { 0xff } else { 0 }; MAX_BYTES];
    padded[padding..].copy_from_slice(bytes);
    let magnitude = i128::from_be_bytes(padded).unsigned_abs();
    let one = 10_u128.checked_pow(scale).ok_or_else(|| Error::new("a scale is above 38"))?;
    let sign = if is_negative { "-" } else { "" };
    Ok(match scale as usize {
        0 => format!("{sign}{magnitude}"),
        places => format!("{sign}{}.{:0places$}", magnitude / one, magnitude % one),
    })
}

/// The bytes of `text`, which are as few as can be unless there is a `size`.
pub(crate) fn from_text(
    text: &str,
    size: Option<usize>,
    scale: u32,
    precision: usize,
) -> Result<Vec<u8>> {
    let misfit = || Error::new(format!("{text} is no decimal({precision}, {scale})"));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let places = scale as usize;
    if fraction.len() > places || !text.contains(|c: char| c.is_ascii_digit()) {
        return Err(misfit());
    }
    let unscaled: i128 = format!("{whole}{fraction:0<places$}").parse().map_err(|_| misfit())?;
    let digits = unscaled.unsigned_abs().checked_ilog10().map_or(0, |log| log as usize + 1);
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    let needed = MAX_BYTES - (sign_bits as usize - 1) / 8;
    let size = size.unwrap_or(needed);
    if digits > precision || needed > size {
        return Err(misfit());
    }
    let mut bytes = vec![if unscaled < 0 { 0xff } else { 0 }; size - needed];
    bytes.extend(&unscaled.to_be_bytes()[MAX_BYTES - needed..]);
    Ok(bytes)
}
