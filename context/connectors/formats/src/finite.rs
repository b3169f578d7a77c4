//! Looks through a record for NaN and infinity. It allocates only once it has found one.

use std::fmt::{self, Display};

use serde::ser::{self, Serialize, Serializer};

/// Why a record did not pass.
#[derive(Debug)]
pub(crate) enum Finding {
    /// `path` leads from the record to the number, as in `.prices[2]`.
    NotFinite { number: f64, path: String },
    /// The record's own `Serialize` failed.
    Failed(String),
}

type Checked = Result<(), Finding>;

pub(crate) fn check<T: Serialize + ?Sized>(value: &T) -> Checked {
    value.serialize(Checker::default())
}

impl Finding {
    /// The same finding, seen from one level further out.
    #[cold]
    fn under(mut self, step: fmt::Arguments<'_>) -> Self {
        if let Self::NotFinite { path, .. } = &mut self {
            path.insert_str(0, &step.to_string());
        }
        self
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFinite { number, path } => write!(f, "record{path} is {number}"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Finding {}

impl ser::Error for Finding {
    fn custom<T: Display>(cause: T) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// Checks one value, and counts its elements if it has any.
#[derive(Default)]
struct Checker {
    elements: usize,
}

/// Implements methods of `Serializer` whose arguments hold no float.
macro_rules! pass {
    ($($method:ident($($argument:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Checked {
            Ok(())
        }
    )*};
}

/// Implements methods of `Serializer` that begin a value with parts.
macro_rules! begin {
    ($($method:ident($($argument:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<Self, Finding> {
            Ok(self)
        }
    )*};
}

impl Serializer for Checker {
    type Ok = ();
    type Error = Finding;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    pass! {
        serialize_bool(bool);
        serialize_i8(i8);
        serialize_i16(i16);
        serialize_i32(i32);
        serialize_i64(i64);
        serialize_i128(i128);
        serialize_u8(u8);
        serialize_u16(u16);
        serialize_u32(u32);
        serialize_u64(u64);
        serialize_u128(u128);
        serialize_char(char);
        serialize_str(&str);
        serialize_bytes(&[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(&'static str);
        serialize_unit_variant(&'static str, u32, &'static str);
    }

    begin! {
        serialize_seq(Option<usize>);
        serialize_tuple(usize);
        serialize_tuple_struct(&'static str, usize);
        serialize_tuple_variant(&'static str, u32, &'static str, usize);
        serialize_map(Option<usize>);
        serialize_struct(&'static str, usize);
        serialize_struct_variant(&'static str, u32, &'static str, usize);
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Checked {
        if number.is_finite() {
            Ok(())
        } else {
            Err(Finding::NotFinite { number, path: String::new() })
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Checked {
        check(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Checked {
        check(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Checked {
        check(value).map_err(|finding| finding.under(format_args!(".{variant}")))
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Checked {
        Ok(())
    }
}

/// Implements the traits for values whose parts are numbered.
macro_rules! check_elements {
    ($($kind:ident::$method:ident),*) => {$(
        impl ser::$kind for Checker {
            type Ok = ();
            type Error = Finding;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Checked {
                let index = self.elements;
                self.elements += 1;
                check(value).map_err(|finding| finding.under(format_args!("[{index}]")))
            }

            #[inline]
            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}
check_elements!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

/// Implements the traits for values whose parts are named.
macro_rules! check_fields {
    ($($kind:ident),*) => {$(
        impl ser::$kind for Checker {
            type Ok = ();
            type Error = Finding;

            fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Checked
            where
                T: Serialize + ?Sized,
            {
                check(value).map_err(|finding| finding.under(format_args!(".{name}")))
            }

            #[inline]
            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}
check_fields!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Checker {
    type Ok = ();
    type Error = Finding;

    /// `serde_json` itself refuses a key that is not finite.
    fn serialize_key<T: Serialize + ?Sized>(&mut self, _: &T) -> Checked {
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Checked {
        check(value).map_err(|finding| finding.under(format_args!("[..]")))
    }

    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Checked
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        check(value).map_err(|finding| {
            let key = serde_json::to_string(key).unwrap_or_default();
            finding.under(format_args!("[{key}]"))
        })
    }

    #[inline]
    fn end(self) -> Checked {
        Ok(())
    }
}
