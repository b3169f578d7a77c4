//! The types of a schema, which refer to each other by index since they can be recursive.

use serde_avro_fast::schema::{LogicalType, RegularType, SchemaNode};

pub(crate) struct Node {
    /// What a variant of an enum must be called to stand for it in a union.
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Timestamp(Unit),
    Float,
    Double,
    String,
    /// A `fixed` has a size.
    Bytes {
        size: Option<usize>,
    },
    Decimal {
        size: Option<usize>,
        scale: u32,
        precision: usize,
    },
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) node: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub(crate) fn to_micros(self, count: i64) -> Option<i64> {
        match self {
            Self::Millis => count.checked_mul(1000),
            Self::Micros => Some(count),
            Self::Nanos => Some(count.div_euclid(1000)),
        }
    }

    pub(crate) fn count_of(self, micros: i64) -> Option<i64> {
        match self {
            Self::Millis => Some(micros.div_euclid(1000)),
            Self::Micros => Some(micros),
            Self::Nanos => micros.checked_mul(1000),
        }
    }
}

impl From<&SchemaNode> for Node {
    fn from(node: &SchemaNode) -> Self {
        let logical = node.logical_type.as_ref();
        let bytes = |size| match logical {
            Some(LogicalType::Decimal(decimal)) => {
                Kind::Decimal { size, scale: decimal.scale, precision: decimal.precision }
            }
            _ => Kind::Bytes { size },
        };
        let long = || match logical.map(LogicalType::as_str) {
            Some("timestamp-millis") => Kind::Timestamp(Unit::Millis),
            Some("timestamp-micros") => Kind::Timestamp(Unit::Micros),
            Some("timestamp-nanos") => Kind::Timestamp(Unit::Nanos),
            _ => Kind::Long,
        };
        let named = |name: &str, kind| Self { name: name.to_owned(), kind };
        match &node.type_ {
            RegularType::Null => named("Null", Kind::Null),
            RegularType::Boolean => named("Boolean", Kind::Boolean),
            RegularType::Int => named("Int", Kind::Int),
            RegularType::Long => named("Long", long()),
            RegularType::Float => named("Float", Kind::Float),
            RegularType::Double => named("Double", Kind::Double),
            RegularType::String => named("String", Kind::String),
            RegularType::Bytes => named("Bytes", bytes(None)),
            RegularType::Fixed(fixed) => named(fixed.name.name(), bytes(Some(fixed.size))),
            RegularType::Enum(it) => named(it.name.name(), Kind::Enum(it.symbols.clone())),
            RegularType::Array(array) => named("Array", Kind::Array(array.items.idx())),
            RegularType::Map(map) => named("Map", Kind::Map(map.values.idx())),
            RegularType::Union(union) => {
                named("Union", Kind::Union(union.variants.iter().map(|key| key.idx()).collect()))
            }
            RegularType::Record(record) => {
                let mut fields = Vec::new();
                for field in &record.fields {
                    fields.push(Field { name: field.name.clone(), node: field.type_.idx() });
                }
                named(record.name.name(), Kind::Record(fields))
            }
        }
    }
}
