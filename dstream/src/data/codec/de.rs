use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

use super::error::{CodecError, MAX_DEPTH};
use super::tag;
use crate::data::raw::short_ascii;

type Result<T> = std::result::Result<T, CodecError>;

/// Never allocates on the word of the input: sequences have an end mark instead of a length.
pub(crate) struct Decoder<'de> {
    rest: &'de [u8],
    depth: usize,
}

fn cut_short() -> CodecError {
    CodecError::new("the value is cut short")
}

impl<'de> Decoder<'de> {
    #[inline]
    pub(crate) fn new(bytes: &'de [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'de [u8] {
        self.rest
    }

    #[inline]
    pub(super) fn peek(&self) -> Result<u8> {
        self.rest.first().copied().ok_or_else(cut_short)
    }

    /// Passes the next byte if it is `tag`.
    #[inline]
    pub(super) fn eat(&mut self, tag: u8) -> bool {
        match self.rest {
            [first, rest @ ..] if *first == tag => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*array)
    }

    #[inline]
    fn take(&mut self, len: u64) -> Result<&'de [u8]> {
        usize::try_from(len).ok().and_then(|len| self.rest.split_off(..len)).ok_or_else(cut_short)
    }

    #[inline]
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(CodecError::new("an integer is too long"))
    }

    /// Reads a length, and takes that many bytes.
    #[inline(always)]
    pub(crate) fn take_sized(&mut self) -> Result<&'de [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    #[inline]
    fn text(&mut self, len: u64) -> Result<&'de str> {
        let ascii = short_ascii(self.rest, len as usize);
        let bytes = self.take(len)?;
        match ascii {
            Some(text) => Ok(text),
            None => str::from_utf8(bytes).map_err(CodecError::new),
        }
    }

    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(CodecError::too_deep());
        }
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    #[inline]
    fn until_end<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = self.nested(read)?;
        match self.array()? {
            [tag::END] => Ok(value),
            _ => Err(CodecError::new("the value has more elements than the type")),
        }
    }

    #[inline]
    fn next<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.peek()? == tag::END { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = CodecError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let [tag] = self.array()?;
        match tag {
            ..=tag::LAST_SMALL => visitor.visit_u64(tag.into()),
            tag::SHORT_STR..=tag::LAST_SHORT_STR => {
                visitor.visit_borrowed_str(self.text((tag - tag::SHORT_STR).into())?)
            }
            tag::UNSIGNED => visitor.visit_u64(self.varint()?),
            tag::NEGATIVE => visitor.visit_i64(!self.varint()? as i64),
            tag::U128 => visitor.visit_u128(u128::from_le_bytes(self.array()?)),
            tag::I128 => visitor.visit_i128(i128::from_le_bytes(self.array()?)),
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.array()?)),
            tag::STR => {
                let len = self.varint()?;
                visitor.visit_borrowed_str(self.text(len)?)
            }
            tag::BYTES => visitor.visit_borrowed_bytes(self.take_sized()?),
            tag::FALSE | tag::TRUE => visitor.visit_bool(tag == tag::TRUE),
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.nested(|inner| visitor.visit_some(inner)),
            tag::SEQ => self.until_end(|items| visitor.visit_seq(items)),
            tag::MAP => self.until_end(|entries| visitor.visit_map(entries)),
            _ => Err(CodecError::new(format_args!("{tag:#04x} does not start a value"))),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.eat(tag::NONE) {
            return visitor.visit_none();
        }
        self.eat(tag::SOME);
        self.nested(|inner| visitor.visit_some(inner))
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// Refuses a sequence, which serde would match to the fields by position.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.peek()? {
            tag::SEQ => Err(de::Error::invalid_type(de::Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        if self.eat(tag::MAP) {
            self.until_end(|entry| visitor.visit_enum(de::value::MapAccessDeserializer::new(entry)))
        } else {
            visitor.visit_enum(<&str as de::Deserialize>::deserialize(self)?.into_deserializer())
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next(seed)
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}
