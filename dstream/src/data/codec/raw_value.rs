//! Looks into an encoded value without knowing its type.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::de::Decoder;
use super::error::CodecError;
use super::tag;
use super::value::decode;

/// The bytes of exactly one value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawValue<'a>(pub(crate) &'a [u8]);

impl<'a> RawValue<'a> {
    /// The members of a sequence or a tuple.
    pub(crate) fn elements(self) -> Result<Vec<Self>, CodecError> {
        self.children(tag::SEQ)
    }

    /// The members of a tuple of `N`.
    pub(crate) fn tuple<const N: usize>(self) -> Result<[Self; N], CodecError> {
        let wrong_length = |_| CodecError::new(format_args!("expected a tuple of {N}"));
        self.elements()?.try_into().map_err(wrong_length)
    }

    /// The encoding of a pair of this value and `false`.
    pub(crate) fn paired_with_false(self) -> Vec<u8> {
        [&[tag::SEQ], self.0, &[tag::FALSE, tag::END]].concat()
    }

    /// The keys and values of a map or a struct.
    pub(super) fn entries(self) -> Result<Vec<[Self; 2]>, CodecError> {
        Ok(self.children(tag::MAP)?.as_chunks().0.to_vec())
    }

    pub(super) fn is_sequence(self) -> bool {
        self.0.first() == Some(&tag::SEQ)
    }

    pub(super) fn is_map(self) -> bool {
        self.0.first() == Some(&tag::MAP)
    }

    pub(super) fn as_str(self) -> Option<&'a str> {
        decode(self.0).ok()
    }

    fn children(self, opening_tag: u8) -> Result<Vec<Self>, CodecError> {
        let mut decoder = Decoder::new(self.0);
        if !decoder.eat(opening_tag) {
            return Err(CodecError::new("the value has another shape than expected"));
        }
        let mut children = Vec::new();
        while !decoder.eat(tag::END) {
            let rest = decoder.rest();
            IgnoredAny::deserialize(&mut decoder)?;
            children.push(Self(&rest[..rest.len() - decoder.rest().len()]));
        }
        Ok(children)
    }
}
