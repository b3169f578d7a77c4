//! Writes what serde shows of a value, in the form that the schema has for it.

use std::ops::Range;

use microbeat_clock::Time;
use serde::ser::{self, Impossible, Serialize, Serializer};

use crate::decimal;
use crate::error::{Error, Result};
use crate::node::{Field, Kind, Node};
use crate::wire::{write_bytes, write_long};

pub(crate) fn write<T: Serialize + ?Sized>(nodes: &[Node], value: &T, out: &mut Vec<u8>) -> Result {
    value.serialize(Slot { nodes, node: &nodes[0], out, is_time: false })
}

/// The place of one value.
struct Slot<'a> {
    nodes: &'a [Node],
    node: &'a Node,
    out: &'a mut Vec<u8>,
    /// Whether the number that comes is a [`Time`]'s microseconds.
    is_time: bool,
}

type Test<'t> = &'t dyn Fn(&Node) -> bool;

impl<'a> Slot<'a> {
    fn of(&mut self, index: usize) -> Slot<'_> {
        Slot { nodes: self.nodes, node: &self.nodes[index], out: self.out, is_time: false }
    }

    /// In a union, goes on to a branch that passes the first of `tests` that any passes.
    #[inline]
    fn choose(&mut self, tests: &[Test<'_>]) -> &'a Kind {
        if let Kind::Union(branches) = &self.node.kind {
            let passing = |test: &Test<'_>| branches.iter().position(|&it| test(&self.nodes[it]));
            if let Some(index) = tests.iter().find_map(passing) {
                write_long(index as i64, self.out);
                self.node = &self.nodes[branches[index]];
            }
        }
        &self.node.kind
    }

    fn misfit(&self, what: &str) -> Error {
        Error::new(format!("{what} does not fit the schema's {}", self.node.name))
    }

    fn write_sized(self, bytes: &[u8], size: Option<usize>) -> Result {
        match size {
            None => write_bytes(bytes, self.out),
            Some(size) if size == bytes.len() => self.out.extend(bytes),
            Some(_) => return Err(self.misfit(&format!("a length of {}", bytes.len()))),
        }
        Ok(())
    }

    fn write_time(mut self, micros: i64) -> Result {
        let Kind::Timestamp(unit) = self.choose(&[&|it| matches!(it.kind, Kind::Timestamp(_))])
        else {
            return Err(self.misfit("a `Time`, which needs a timestamp,"));
        };
        write_long(unit.count_of(micros).ok_or_else(|| self.misfit("the time"))?, self.out);
        Ok(())
    }

    fn choose_variant(&mut self, variant: &str) -> Result {
        self.choose(&[&|it| it.name == variant]);
        if self.node.name != variant {
            return Err(self.misfit(&format!("the variant `{variant}`")));
        }
        Ok(())
    }

    fn begin_entries(mut self, name: &str) -> Result<Compound<'a>> {
        let is_record = |it: &Node| matches!(it.kind, Kind::Record(_));
        let is_map = |it: &Node| matches!(it.kind, Kind::Map(_));
        let is_meant = |it: &Node| it.name == name && (is_record(it) || is_map(it));
        match self.choose(&[&is_meant, &is_record, &is_map]) {
            Kind::Record(_) | Kind::Map(_) => Ok(Compound::new(self)),
            _ => Err(self.misfit("a struct or a map")),
        }
    }
}

fn is_fractional(node: &Node) -> bool {
    matches!(node.kind, Kind::Float | Kind::Double | Kind::Decimal { .. })
}

macro_rules! as_i64 {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result {
            self.serialize_i64(number.try_into().map_err(Error::new)?)
        }
    )*};
}

impl<'a> Serializer for Slot<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    as_i64!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i128: i128);
    as_i64!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    #[inline]
    fn serialize_i64(mut self, number: i64) -> Result {
        if self.is_time {
            return self.write_time(number);
        }
        let is_whole = |it: &Node| match it.kind {
            Kind::Int => i32::try_from(number).is_ok(),
            Kind::Long | Kind::Timestamp(_) => true,
            _ => false,
        };
        match self.choose(&[&is_whole, &is_fractional]) {
            _ if is_whole(self.node) => write_long(number, self.out),
            Kind::Float | Kind::Double => return self.serialize_f64(number as f64),
            Kind::Decimal { .. } => return self.collect_str(&number),
            _ => return Err(self.misfit(&format!("the number {number}"))),
        }
        Ok(())
    }

    fn serialize_f32(mut self, number: f32) -> Result {
        self.choose(&[&|it| matches!(it.kind, Kind::Float)]);
        self.serialize_f64(number.into())
    }

    #[inline]
    fn serialize_f64(mut self, number: f64) -> Result {
        match self.choose(&[&|it| matches!(it.kind, Kind::Double), &is_fractional]) {
            Kind::Float => self.out.extend((number as f32).to_le_bytes()),
            Kind::Double => self.out.extend(number.to_le_bytes()),
            Kind::Decimal { .. } => return self.collect_str(&number),
            _ => return Err(self.misfit("a float")),
        }
        Ok(())
    }

    fn serialize_bool(mut self, value: bool) -> Result {
        let Kind::Boolean = self.choose(&[&|it| matches!(it.kind, Kind::Boolean)]) else {
            return Err(self.misfit("a boolean"));
        };
        self.out.push(value.into());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result {
        self.collect_str(&value)
    }

    #[inline]
    fn serialize_str(mut self, text: &str) -> Result {
        let takes_some_text = |it: &Node| match &it.kind {
            Kind::Enum(symbols) => symbols.iter().any(|symbol| symbol == text),
            Kind::Decimal { .. } | Kind::Bytes { .. } => true,
            _ => false,
        };
        match *self.choose(&[&|it| matches!(it.kind, Kind::String), &takes_some_text]) {
            Kind::String => self.write_sized(text.as_bytes(), None),
            Kind::Bytes { size } => self.write_sized(text.as_bytes(), size),
            Kind::Decimal { size, scale, precision } => {
                self.write_sized(&decimal::from_text(text, size, scale, precision)?, size)
            }
            Kind::Enum(ref symbols) => {
                let index = symbols.iter().position(|symbol| symbol == text);
                write_long(
                    index.ok_or_else(|| self.misfit(&format!("`{text}`")))? as i64,
                    self.out,
                );
                Ok(())
            }
            _ => Err(self.misfit("text")),
        }
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Result {
        let fits = |it: &Node| match it.kind {
            Kind::Bytes { size } => size.is_none_or(|size| size == bytes.len()),
            _ => false,
        };
        match *self.choose(&[&fits]) {
            Kind::Bytes { size } => self.write_sized(bytes, size),
            _ => Err(self.misfit("bytes")),
        }
    }

    fn serialize_unit(mut self) -> Result {
        match self.choose(&[&|it| matches!(it.kind, Kind::Null)]) {
            Kind::Null => Ok(()),
            _ => Err(Error::unwanted_null()),
        }
    }

    fn serialize_none(self) -> Result {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        self.begin_entries(name)?.finish()
    }

    fn serialize_unit_variant(mut self, _: &str, _: u32, variant: &'static str) -> Result {
        let has_symbol = |it: &Node| match &it.kind {
            Kind::Enum(symbols) => symbols.iter().any(|symbol| symbol == variant),
            _ => false,
        };
        match self.choose(&[&has_symbol, &|it| it.name == variant]) {
            Kind::Null => Ok(()),
            Kind::Record(_) => self.serialize_unit_struct(variant),
            _ => self.serialize_str(variant),
        }
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result {
        value.serialize(Self { is_time: name == Time::SERDE_NAME, ..self })
    }

    fn serialize_newtype_variant<T>(mut self, _: &str, _: u32, variant: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        self.choose_variant(variant)?;
        value.serialize(self)
    }

    fn serialize_seq(mut self, _: Option<usize>) -> Result<Compound<'a>> {
        let is_bytes = |it: &Node| matches!(it.kind, Kind::Bytes { .. });
        match self.choose(&[&|it| matches!(it.kind, Kind::Array(_)), &is_bytes]) {
            Kind::Array(_) | Kind::Bytes { .. } => Ok(Compound::new(self)),
            _ => Err(self.misfit("a sequence")),
        }
    }

    fn serialize_tuple(self, length: usize) -> Result<Compound<'a>> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Impossible<(), Error>> {
        Err(self.misfit("a struct with unnamed fields"))
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        _: &str,
        length: usize,
    ) -> Result<Impossible<(), Error>> {
        self.serialize_tuple_struct(name, length)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.begin_entries("Map")
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Compound<'a>> {
        self.begin_entries(name)
    }

    fn serialize_struct_variant(
        mut self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a>> {
        self.choose_variant(variant)?;
        self.begin_entries(variant)
    }

    fn is_human_readable(&self) -> bool {
        !matches!(self.node.kind, Kind::Bytes { .. })
    }
}

/// An array, a map, a record or bytes. Their parts are written as they come, and set right at the end.
struct Compound<'a> {
    slot: Slot<'a>,
    start: usize,
    /// The items so far, or the fields that have come in the schema's order.
    count: usize,
    /// Where the other fields lie in the output, each with its index.
    out_of_order: Vec<(usize, Range<usize>)>,
    key: String,
}

impl<'a> Compound<'a> {
    fn new(slot: Slot<'a>) -> Self {
        Self { start: slot.out.len(), slot, count: 0, out_of_order: Vec::new(), key: String::new() }
    }

    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.count += 1;
        if let Kind::Array(item) = self.slot.node.kind {
            return value.serialize(self.slot.of(item)).map_err(|error| error.in_field("[]"));
        }
        self.slot.out.push(convert(value)?);
        Ok(())
    }

    #[inline]
    fn entry<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
        let written = match &self.slot.node.kind {
            Kind::Record(fields) => self.field(fields, name, value),
            Kind::Map(item) => {
                self.count += 1;
                write_bytes(name.as_bytes(), self.slot.out);
                value.serialize(self.slot.of(*item))
            }
            _ => unreachable!("only a record and a map have entries"),
        };
        written.map_err(|error| error.in_field(name))
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, fields: &[Field], name: &str, value: &T) -> Result {
        let next = fields.get(self.count);
        if let Some(next) = next.filter(|next| next.name == name && self.out_of_order.is_empty()) {
            self.count += 1;
            return value.serialize(self.slot.of(next.node));
        }
        let index = fields.iter().position(|field| field.name == name);
        let index = index.ok_or_else(|| Error::new("the schema has no such field"))?;
        let start = self.slot.out.len();
        value.serialize(self.slot.of(fields[index].node))?;
        self.out_of_order.push((index, start..self.slot.out.len()));
        Ok(())
    }

    #[inline]
    fn finish(mut self) -> Result {
        match self.slot.node.kind {
            Kind::Record(ref fields) => self.complete_fields(fields),
            Kind::Bytes { size } => {
                let bytes = self.slot.out.split_off(self.start);
                self.slot.write_sized(&bytes, size)
            }
            _ => {
                let out = self.slot.out;
                if self.count > 0 {
                    let end = out.len();
                    write_long(self.count as i64, out);
                    let count_length = out.len() - end;
                    out[self.start..].rotate_right(count_length);
                }
                out.push(0);
                Ok(())
            }
        }
    }

    /// Puts the fields in the schema's order. One that the type lacks is null.
    #[inline]
    fn complete_fields(&mut self, fields: &[Field]) -> Result {
        let end = self.slot.out.len();
        for (index, field) in fields.iter().enumerate().skip(self.count) {
            match self.out_of_order.iter().find(|(written, _)| *written == index) {
                Some((_, range)) => self.slot.out.extend_from_within(range.clone()),
                None => self.slot.of(field.node).serialize_unit().map_err(|_| {
                    Error::new("the type has no such field, and it cannot be null")
                        .in_field(&field.name)
                })?,
            }
        }
        if let Some((_, first)) = self.out_of_order.first() {
            self.slot.out.drain(first.start..end);
        }
        Ok(())
    }
}

/// Takes a plain value, such as a byte or a key, out of whatever serde shows it as.
fn convert<T: serde::de::DeserializeOwned>(value: &(impl Serialize + ?Sized)) -> Result<T> {
    serde_json::to_value(value).and_then(serde_json::from_value).map_err(Error::new)
}

macro_rules! compounds {
    ($($trait:ident { $($method:item)* })*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Error;

            $(#[inline] $method)*

            #[inline]
            fn end(self) -> Result {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
            self.item(value)
        }
    }
    SerializeTuple {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
            self.item(value)
        }
    }
    SerializeStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
            self.entry(name, value)
        }
    }
    SerializeStructVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
            self.entry(name, value)
        }
    }
    SerializeMap {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
            self.key = convert(key)?;
            Ok(())
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
            let key = std::mem::take(&mut self.key);
            self.entry(&key, value)
        }
    }
}
