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
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b'\t');
        }
        self.out
    }

    #[inline]
    fn text(&mut self, text: &str, is_special: impl Fn(u8) -> bool) {
        let out = self.begin_field();
        // A fold has no early exit, and so is vectorised.
        if !text.bytes().fold(false, |any, byte| any | is_special(byte)) {
            return out.extend_from_slice(text.as_bytes());
        }
        for byte in text.bytes() {
            if is_special(byte) { out.extend(byte.escape_ascii()) } else { out.push(byte) }
        }
    }
}

macro_rules! strings {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline]
            fn write_fields(&self, line: &mut Line<'_>) {
                line.text(self, |byte| matches!(byte, b'\t' | b'\n' | b'\r' | b'\\'));
            }
        }

        impl TextLine for $type {
            #[inline]
            fn write_line(&self, line: &mut Line<'_>) {
                // Lines are longer than fields, and long enough for a search to pay.
                match memchr::memchr2(b'\n', b'\r', self.as_bytes()) {
                    None => line.begin_field().extend_from_slice(self.as_bytes()),
                    Some(_) => line.text(self, |byte| byte == b'\n' || byte == b'\r'),
                }
            }
        }
    )*};
}
strings!(str, &str, String, Text);

/// Implements both traits for types whose line is just their fields.
macro_rules! fields {
    ($(impl[$($generics:tt)*] $type:ty: |$value:pat_param, $line:ident| $body:expr;)*) => {$(
        impl<$($generics)*> Field for $type {
            #[inline]
            fn write_fields(&self, $line: &mut Line<'_>) {
                let $value = self;
                $body;
            }
        }

        impl<$($generics)*> TextLine for $type {
            #[inline]
            fn write_line(&self, line: &mut Line<'_>) {
                self.write_fields(line);
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {
        fields! { $(impl[] $type: |number, line| line.begin_field().extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());)* }
    };
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

fields! {
    impl[] f32: |number, line| write!(line.begin_field(), "{number}").expect("a Vec takes any bytes");
    impl[] f64: |number, line| write!(line.begin_field(), "{number}").expect("a Vec takes any bytes");
    impl[] bool: |flag, line| line.display(flag);
    impl[] char: |letter, line| line.display(letter);
    impl[] Time: |time, line| line.field(&time.as_millis());
    impl[T: Field] Option<T>: |option, line| match option {
        Some(value) => line.field(value),
        None => line.field(""),
    };
    impl[T: Field] Vec<T>: |values, line| values.iter().for_each(|value| value.write_fields(line));
    impl[A: Field, B: Field] (A, B): |(a, b), line| line.field(a).field(b);
    impl[A: Field, B: Field, C: Field] (A, B, C): |(a, b, c), line| line.field(a).field(b).field(c);
    impl[A: Field, B: Field, C: Field, D: Field] (A, B, C, D): |(a, b, c, d), line| line.field(a).field(b).field(c).field(d);
    impl[A: Field, B: Field, C: Field, D: Field, E: Field] (A, B, C, D, E): |(a, b, c, d, e), line| line.field(a).field(b).field(c).field(d).field(e);
}
