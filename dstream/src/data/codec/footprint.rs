//! Estimates the memory that a value owns, from what its `Serialize` shows.

use serde::Serialize;
use serde::ser::{
    SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant, Serializer,
};

use super::error::CodecError;

const POINTER: usize = size_of::<usize>();
/// The part of a string or a collection that is not on the heap.
const HANDLE: usize = size_of::<Vec<u8>>();
/// The longest [`Text`](crate::Text) that needs no heap.
const INLINE_TEXT: usize = 15;

/// About how much memory `value` takes, with what it owns. Spare capacity and fields that serde
/// skips are not seen.
///
/// ```
/// use microbeat_dstream::codec::footprint;
///
/// assert_eq!(footprint(&7_u64), 8);
/// assert!((8000..8100).contains(&footprint(&vec![0_u64; 1000])));
/// ```
#[inline]
pub fn footprint<T: Serialize>(value: &T) -> usize {
    let mut heap = 0;
    if std::mem::needs_drop::<T>() {
        // What was counted before an error is still the best guess.
        let _ = weigh_field(value, &mut heap);
    }
    size_of::<T>() + heap
}

/// What an allocator takes for a block.
#[inline]
fn block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + POINTER).next_multiple_of(16).max(32) }
}

/// Adds what `value` owns to `heap`, and returns its own size.
#[inline]
fn weigh_field<T: Serialize + ?Sized>(value: &T, heap: &mut usize) -> Shown {
    let size = size_of_val(value);
    let shown = value.serialize(Scale { heap, size: Some(size) })?;
    let is_boxed = size == POINTER && shown > POINTER;
    if is_boxed {
        *heap += block(shown);
    }
    Ok(size)
}

/// The size of the parts that a value has shown, without what those own.
type Shown = Result<usize, CodecError>;

struct Scale<'a> {
    heap: &'a mut usize,
    /// The value's own size. Collections show their items through references, which hide it.
    size: Option<usize>,
}

impl<'a> Scale<'a> {
    fn parts(self, bytes: usize) -> Result<Parts<'a>, CodecError> {
        Ok(Parts { heap: self.heap, bytes })
    }
}

macro_rules! plain {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, _: $type) -> Shown {
            Ok(size_of::<$type>())
        }
    )*};
}

impl<'a> Serializer for Scale<'a> {
    type Ok = usize;
    type Error = CodecError;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    plain!(serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64);
    plain!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    plain!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    plain!(serialize_i128: i128, serialize_u128: u128);

    #[inline]
    fn serialize_str(self, text: &str) -> Shown {
        let is_string = self.size == Some(size_of::<String>());
        if is_string || text.len() > INLINE_TEXT {
            *self.heap += block(text.len());
        }
        Ok(HANDLE)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Shown {
        *self.heap += block(bytes.len());
        Ok(HANDLE)
    }

    fn serialize_none(self) -> Shown {
        Ok(POINTER)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Shown {
        weigh_field(value, self.heap)
    }

    fn serialize_unit(self) -> Shown {
        Ok(0)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Shown {
        Ok(0)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Shown {
        Ok(1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Shown {
        weigh_field(value, self.heap)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Shown {
        Ok(POINTER + weigh_field(value, self.heap)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, CodecError> {
        self.parts(0)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>, CodecError> {
        self.parts(0)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Parts<'a>, CodecError> {
        self.parts(0)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Parts<'a>, CodecError> {
        self.parts(POINTER)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>, CodecError> {
        self.parts(0)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Parts<'a>, CodecError> {
        self.parts(0)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Parts<'a>, CodecError> {
        self.parts(POINTER)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Adds up the fields of a value, or the items of a collection.
struct Parts<'a> {
    heap: &'a mut usize,
    bytes: usize,
}

impl Parts<'_> {
    #[inline]
    fn add_item<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), CodecError> {
        self.bytes += item.serialize(Scale { heap: self.heap, size: None })?;
        Ok(())
    }
}

impl SerializeSeq for Parts<'_> {
    type Ok = usize;
    type Error = CodecError;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), CodecError> {
        self.add_item(item)
    }

    fn end(self) -> Shown {
        *self.heap += block(self.bytes);
        Ok(HANDLE)
    }
}

impl SerializeMap for Parts<'_> {
    type Ok = usize;
    type Error = CodecError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), CodecError> {
        self.add_item(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), CodecError> {
        self.add_item(value)
    }

    fn end(self) -> Shown {
        // Hash tables and trees are about two thirds full.
        *self.heap += block(self.bytes + self.bytes / 2);
        Ok(HANDLE)
    }
}

macro_rules! fields {
    ($($kind:ident::$method:ident($($name:ty)?)),*) => {$(
        impl $kind for Parts<'_> {
            type Ok = usize;
            type Error = CodecError;

            #[inline]
            fn $method<T>(&mut self, $(_: $name,)? field: &T) -> Result<(), CodecError>
            where
                T: Serialize + ?Sized,
            {
                self.bytes += weigh_field(field, self.heap)?;
                Ok(())
            }

            #[inline]
            fn end(self) -> Shown {
                Ok(self.bytes)
            }
        }
    )*};
}

fields!(
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&'static str),
    SerializeStructVariant::serialize_field(&'static str)
);
