//! How records are written as lines of text.

use std::fmt::Display;
use std::io::Write;

use microbeat_dstream::{Text, Time};

/// A record that can be saved as a line of text.
///
/// A string on its own is the line, as it is, except that a line break in it becomes `\n` or `\r`.
/// A tuple is its [`Field`]s, separated by tabs.
///
/// ```
/// # use microbeat_formats::{Line, TextLine};
/// struct Visit {
///     user: String,
///     pages: u64,
/// }
///
/// impl TextLine for Visit {
///     fn write_line(&self, line: &mut Line<'_>) {
///         line.field(&self.user).field(&self.pages);
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "map the records to strings or tuples, implement `TextLine`, or use `save_as_json_lines`"
)]
pub trait TextLine {
    /// Writes the record's fields.
    fn write_line(&self, line: &mut Line<'_>);
}

/// Part of a line. Tabs, line breaks and backslashes in it are escaped with a backslash. A tuple or
/// a `Vec` is one field for each member, and `None` is an empty one.
pub trait Field {
    /// Writes the value, as any number of fields.
    fn write_fields(&self, line: &mut Line<'_>);
}

/// Appends `record` to `out` as a line, without the line's end.
#[inline]
pub fn write_text_line(record: &(impl TextLine + ?Sized), out: &mut Vec<u8>) {
    record.write_line(&mut Line { out, is_empty: true });
}

/// A line that is being written.
#[derive(Debug)]
pub struct Line<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl Line<'_> {
    /// Adds a field.
    #[inline]
    pub fn field(&mut self, value: &(impl Field + ?Sized)) -> &mut Self {
        value.write_fields(self);
        self
    }

    /// Adds a field as `Display` writes it.
    pub fn display(&mut self, value: impl Display) -> &mut Self {
        self.field(&value.to_string())
    }

    #[inline]
    fn begin_field(&mut self) -> &mut Vec<u8> {
        if !self.is_empty {
            self.out.push(b'\t');
        }
        self.is_empty = false;
        self.out
    }

    #[inline]
    fn escaped_field(&mut self, text: &str, is_special: impl Fn(u8) -> bool) {
        let out = self.begin_field();
        // Unlike `any`, a fold has no early exit, and so is vectorised.
        let has_special = text.bytes().fold(false, |any, byte| any | is_special(byte));
        if !has_special {
            out.extend_from_slice(text.as_bytes());
            return;
        }
        for byte in text.bytes() {
            if is_special(byte) {
                out.extend(byte.escape_ascii());
            } else {
                out.push(byte);
            }
        }
    }
}

macro_rules! strings {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline]
            fn write_fields(&self, line: &mut Line<'_>) {
                line.escaped_field(self, |byte| matches!(byte, b'\t' | b'\n' | b'\r' | b'\\'));
            }
        }

        impl TextLine for $type {
            #[inline]
            fn write_line(&self, line: &mut Line<'_>) {
                // Lines are longer than fields, and long enough for a search to pay.
                match memchr::memchr2(b'\n', b'\r', self.as_bytes()) {
                    None => line.begin_field().extend_from_slice(self.as_bytes()),
                    Some(_) => line.escaped_field(self, |byte| byte == b'\n' || byte == b'\r'),
                }
            }
        }
    )*};
}
strings!(str, &str, String, Text);

/// Implements [`TextLine`] for a type whose line is just its fields.
macro_rules! line_of_fields {
    ($type:ty $(, $member:ident)*) => {
        impl<$($member: Field),*> TextLine for $type {
            #[inline]
            fn write_line(&self, line: &mut Line<'_>) {
                self.write_fields(line);
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline]
            fn write_fields(&self, line: &mut Line<'_>) {
                line.begin_field().extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
            }
        }
        line_of_fields!($type);
    )*};
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

/// For types whose `Display` writes nothing that needs escaping.
macro_rules! displayed {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline]
            fn write_fields(&self, line: &mut Line<'_>) {
                write!(line.begin_field(), "{self}").expect("a Vec takes any bytes");
            }
        }
        line_of_fields!($type);
    )*};
}
displayed!(f32, f64, bool);

macro_rules! tuple {
    ($($index:tt: $member:ident),*) => {
        impl<$($member: Field),*> Field for ($($member),*) {
            #[inline]
            fn write_fields(&self, line: &mut Line<'_>) {
                $(line.field(&self.$index);)*
            }
        }
        line_of_fields!(($($member),*), $($member),*);
    };
}
tuple!(0: A, 1: B);
tuple!(0: A, 1: B, 2: C);
tuple!(0: A, 1: B, 2: C, 3: D);
tuple!(0: A, 1: B, 2: C, 3: D, 4: E);

impl Field for char {
    #[inline]
    fn write_fields(&self, line: &mut Line<'_>) {
        line.display(self);
    }
}
line_of_fields!(char);

impl Field for Time {
    #[inline]
    fn write_fields(&self, line: &mut Line<'_>) {
        line.field(&self.as_millis());
    }
}
line_of_fields!(Time);

impl<T: Field> Field for Option<T> {
    #[inline]
    fn write_fields(&self, line: &mut Line<'_>) {
        match self {
            Some(value) => line.field(value),
            None => line.field(""),
        };
    }
}
line_of_fields!(Option<T>, T);

impl<T: Field> Field for Vec<T> {
    #[inline]
    fn write_fields(&self, line: &mut Line<'_>) {
        for value in self {
            line.field(value);
        }
    }
}
line_of_fields!(Vec<T>, T);
