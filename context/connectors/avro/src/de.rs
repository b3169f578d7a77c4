//! Walks a record along its schema, and shows serde what it finds.

use microbeat_clock::Time;
use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use crate::decimal;
use crate::error::{Error, Result};
use crate::node::{Field, Kind, Node};
use crate::wire::Input;

const MAX_DEPTH: u32 = 128;
/// An item can take no bytes, so the record's length does not bound their number. It may have this
/// many more items than bytes.
const MAX_EMPTY_ITEMS: u64 = 1 << 20;

pub(crate) fn read<'de, T: Deserialize<'de>>(nodes: &[Node], bytes: &'de [u8]) -> Result<T> {
    let items_left = bytes.len() as u64 + MAX_EMPTY_ITEMS;
    let mut walk = Walk { nodes, input: Input(bytes), depth: 0, items_left };
    let record = T::deserialize(walk.value(0)?)?;
    match walk.input.0.len() {
        0 => Ok(record),
        left => Err(Error::new(format!("{left} bytes follow the record's end"))),
    }
}

struct Walk<'s, 'de> {
    nodes: &'s [Node],
    input: Input<'de>,
    depth: u32,
    items_left: u64,
}

impl<'s, 'de> Walk<'s, 'de> {
    /// The next value, which has the type at `index`. Of a union it is the branch that was taken.
    #[inline]
    fn value(&mut self, index: usize) -> Result<Value<'_, 's, 'de>> {
        let mut node = &self.nodes[index];
        let mut is_branch = false;
        while let Kind::Union(branches) = &node.kind {
            node = &self.nodes[*self.input.choice(branches)?];
            is_branch = true;
        }
        Ok(Value { walk: self, node, is_branch })
    }

    #[inline]
    fn nested<R>(&mut self, read: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        if self.depth == MAX_DEPTH {
            return Err(Error::new(format!("the record is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }
}

struct Value<'a, 's, 'de> {
    walk: &'a mut Walk<'s, 'de>,
    node: &'s Node,
    is_branch: bool,
}

impl Value<'_, '_, '_> {
    fn micros(self) -> Result<i64> {
        let Kind::Timestamp(unit) = self.node.kind else {
            let name = &self.node.name;
            return Err(Error::new(format!(
                "a `Time` needs a timestamp, and the schema has {name}"
            )));
        };
        unit.to_micros(self.walk.input.long()?).ok_or_else(|| Error::new("a time is out of range"))
    }
}

impl<'de> Deserializer<'de> for Value<'_, '_, 'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let input = &mut self.walk.input;
        match &self.node.kind {
            Kind::Null => visitor.visit_unit(),
            Kind::Boolean => visitor.visit_bool(input.array()? != [0]),
            Kind::Int | Kind::Long | Kind::Timestamp(_) => visitor.visit_i64(input.long()?),
            Kind::Float => visitor.visit_f32(f32::from_le_bytes(input.array()?)),
            Kind::Double => visitor.visit_f64(f64::from_le_bytes(input.array()?)),
            Kind::String => visitor.visit_borrowed_str(input.str()?),
            Kind::Bytes { size } => visitor.visit_borrowed_bytes(input.bytes(*size)?),
            Kind::Decimal { size, scale, .. } => {
                visitor.visit_string(decimal::to_text(input.bytes(*size)?, *scale)?)
            }
            Kind::Enum(symbols) => visitor.visit_str(input.choice(symbols)?),
            Kind::Array(item) => self.walk.nested(|walk| {
                let mut items = Items::new(walk, *item);
                let value = visitor.visit_seq(&mut items)?;
                // A tuple does not ask for what follows its last item.
                if items.advance()? {
                    return Err(Error::new("an array has more items than the type"));
                }
                Ok(value)
            }),
            Kind::Map(item) => self.walk.nested(|walk| visitor.visit_map(Items::new(walk, *item))),
            Kind::Record(fields) => {
                self.walk.nested(|walk| visitor.visit_map(Fields { walk, fields }))
            }
            Kind::Union(_) => unreachable!("a value is one branch"),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.node.kind {
            Kind::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == Time::SERDE_NAME {
            return visitor.visit_i64(self.micros()?);
        }
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Kind::Decimal { size, scale, .. } = self.node.kind else {
            return self.deserialize_any(visitor);
        };
        let text = decimal::to_text(self.walk.input.bytes(size)?, scale)?;
        visitor.visit_f64(text.parse().map_err(Error::new)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Kind::Bytes { size } = self.node.kind else { return self.deserialize_any(visitor) };
        SeqDeserializer::new(self.walk.input.bytes(size)?.iter().copied()).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let is_named = self.is_branch && variants.contains(&&*self.node.name);
        let input = &mut self.walk.input;
        match &self.node.kind {
            Kind::Enum(symbols) if !is_named => {
                visitor.visit_enum(input.choice(symbols)?.as_str().into_deserializer())
            }
            Kind::String if !is_named => visitor.visit_enum(input.str()?.into_deserializer()),
            _ => visitor.visit_enum(self),
        }
    }

    /// What the type has no use for is not converted, so nothing in it can be out of range.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.node.kind {
            Kind::String => self.walk.input.bytes(None)?,
            Kind::Decimal { size, .. } => self.walk.input.bytes(size)?,
            _ => return self.deserialize_any(visitor),
        };
        visitor.visit_unit()
    }

    fn is_human_readable(&self) -> bool {
        !matches!(self.node.kind, Kind::Bytes { .. })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 char str string bytes byte_buf
        unit unit_struct tuple_struct map struct identifier
    }
}

/// A branch of a union is the variant that has its type's name.
impl<'de> de::EnumAccess<'de> for Value<'_, '_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let variant = seed.deserialize(StrDeserializer::<Error>::new(&self.node.name))?;
        Ok((variant, Self { is_branch: false, ..self }))
    }
}

impl<'de> de::VariantAccess<'de> for Value<'_, '_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result {
        self.deserialize_ignored_any(de::IgnoredAny).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }
}

/// The fields of a record that are still to be read.
struct Fields<'a, 's, 'de> {
    walk: &'a mut Walk<'s, 'de>,
    fields: &'s [Field],
}

impl<'de> de::MapAccess<'de> for Fields<'_, '_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(field) = self.fields.first() else { return Ok(None) };
        seed.deserialize(StrDeserializer::new(&field.name)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let field = self.fields.split_off_first().expect("a value follows its key");
        let value = self.walk.value(field.node).and_then(|value| seed.deserialize(value));
        value.map_err(|error| error.in_field(&field.name))
    }
}

/// The items of an array or a map, which come in blocks.
struct Items<'a, 's, 'de> {
    walk: &'a mut Walk<'s, 'de>,
    node: usize,
    left_in_block: u64,
    has_ended: bool,
}

impl<'a, 's, 'de> Items<'a, 's, 'de> {
    fn new(walk: &'a mut Walk<'s, 'de>, node: usize) -> Self {
        Self { walk, node, left_in_block: 0, has_ended: false }
    }

    /// Says whether there is another item.
    fn advance(&mut self) -> Result<bool> {
        if self.left_in_block == 0 && !self.has_ended {
            let count = self.walk.input.long()?;
            // A negative count is followed by the block's size.
            if count < 0 {
                self.walk.input.long()?;
            }
            self.left_in_block = count.unsigned_abs();
            self.has_ended = count == 0;
            let items_left = self.walk.items_left.checked_sub(self.left_in_block);
            self.walk.items_left = items_left.ok_or_else(|| Error::new("it has too many items"))?;
        }
        self.left_in_block = self.left_in_block.saturating_sub(1);
        Ok(!self.has_ended)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(self.walk.value(self.node)?).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, '_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(BorrowedStrDeserializer::new(self.walk.input.str()?)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.walk.value(self.node)?)
    }
}
