use serde::ser::{self, Serialize};

use super::error::{CodecError, MAX_DEPTH};
use super::tag;
use crate::data::copy;

type Encoded = Result<(), CodecError>;

pub(super) struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

impl<'a> Encoder<'a> {
    #[inline]
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, depth: 0 }
    }

    #[inline]
    fn put(&mut self, tag: u8, body: &[u8]) -> Encoded {
        self.out.push(tag);
        self.out.extend_from_slice(body);
        Ok(())
    }

    #[inline]
    fn put_number(&mut self, tag: u8, number: u64) -> Encoded {
        self.out.push(tag);
        put_varint(self.out, number);
        Ok(())
    }

    #[inline]
    fn put_sized(&mut self, tag: u8, body: &[u8]) -> Encoded {
        self.put_number(tag, body.len() as u64)?;
        self.out.extend_from_slice(body);
        Ok(())
    }

    #[inline]
    fn descend(&mut self) -> Encoded {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(CodecError::too_deep()) } else { Ok(()) }
    }

    #[inline]
    fn open(&mut self, tag: u8) -> Result<&mut Self, CodecError> {
        self.descend()?;
        self.out.push(tag);
        Ok(self)
    }

    /// A variant with content is a map of one entry.
    #[inline]
    fn open_variant(&mut self, name: &str) -> Result<&mut Self, CodecError> {
        name.serialize(self.open(tag::MAP)?)?;
        Ok(self)
    }

    #[inline]
    fn close(&mut self, levels: usize) -> Encoded {
        self.depth -= levels;
        self.out.extend_from_slice(&[tag::END; 2][..levels]);
        Ok(())
    }
}

macro_rules! widen {
    ($($method:ident($narrow:ty) => $wide:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $narrow) -> Encoded {
            self.$wide(value.into())
        }
    )*};
}

impl ser::Serializer for &mut Encoder<'_> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    widen! {
        serialize_u8(u8) => serialize_u64,
        serialize_u16(u16) => serialize_u64,
        serialize_u32(u32) => serialize_u64,
        serialize_i8(i8) => serialize_i64,
        serialize_i16(i16) => serialize_i64,
        serialize_i32(i32) => serialize_i64,
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Encoded {
        match u8::try_from(value) {
            Ok(small @ ..=tag::LAST_SMALL) => self.put(small, &[]),
            _ => self.put_number(tag::UNSIGNED, value),
        }
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Encoded {
        match u64::try_from(value) {
            Ok(value) => self.serialize_u64(value),
            Err(_) => self.put_number(tag::NEGATIVE, !value as u64),
        }
    }

    fn serialize_u128(self, value: u128) -> Encoded {
        self.put(tag::U128, &value.to_le_bytes())
    }

    fn serialize_i128(self, value: i128) -> Encoded {
        self.put(tag::I128, &value.to_le_bytes())
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Encoded {
        self.put(tag::F32, &value.to_le_bytes())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Encoded {
        self.put(tag::F64, &value.to_le_bytes())
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Encoded {
        self.put(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_char(self, value: char) -> Encoded {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Encoded {
        if value.len() <= usize::from(tag::LAST_SHORT_STR - tag::SHORT_STR) {
            self.out.push(tag::SHORT_STR + value.len() as u8);
            copy::append(value.as_bytes(), self.out);
            Ok(())
        } else {
            self.put_sized(tag::STR, value.as_bytes())
        }
    }

    fn serialize_bytes(self, value: &[u8]) -> Encoded {
        self.put_sized(tag::BYTES, value)
    }

    #[inline]
    fn serialize_none(self) -> Encoded {
        self.put(tag::NONE, &[])
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Encoded {
        let at = self.out.len();
        self.descend()?;
        value.serialize(&mut *self)?;
        if let tag::NONE | tag::SOME | tag::UNIT = self.out[at] {
            self.out.insert(at, tag::SOME);
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Encoded {
        self.put(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Encoded {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Encoded {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Encoded {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, _: &str, _: u32, variant: &str, value: &T) -> Encoded
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.open_variant(variant)?)?;
        self.close(1)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self, CodecError> {
        self.open(tag::SEQ)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self, CodecError> {
        self.open(tag::SEQ)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, CodecError> {
        self.open(tag::SEQ)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Self, CodecError> {
        self.open_variant(name)?.open(tag::SEQ)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, CodecError> {
        self.open(tag::MAP)
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, CodecError> {
        self.open(tag::MAP)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Self, CodecError> {
        self.open_variant(name)?.open(tag::MAP)
    }

    // `is_human_readable` stays true: serde assumes so inside flattened and untagged types.
}

macro_rules! compound {
    ($($trait:ident closes $levels:literal: $($method:ident($($name:ident)?)),+;)*) => {$(
        impl ser::$trait for &mut Encoder<'_> {
            type Ok = ();
            type Error = CodecError;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Encoded {
                $($name.serialize(&mut **self)?;)?
                value.serialize(&mut **self)
            })+

            #[inline]
            fn end(self) -> Encoded {
                self.close($levels)
            }
        }
    )*};
}

compound! {
    SerializeSeq closes 1: serialize_element();
    SerializeTuple closes 1: serialize_element();
    SerializeTupleStruct closes 1: serialize_field();
    SerializeTupleVariant closes 2: serialize_field();
    SerializeMap closes 1: serialize_key(), serialize_value();
    SerializeStruct closes 1: serialize_field(name);
    SerializeStructVariant closes 2: serialize_field(name);
}
