use super::string::Text;

impl Text {
    /// What [`str::split`] gives for a `char` or a `&str`, from an iterator that does not borrow
    /// the text. For borrowed pieces, use `text.as_str().split(..)`.
    #[inline]
    pub fn split<S: Separator>(&self, separator: S) -> Split<S> {
        Split { text: self.clone(), separator, start: Some(0), matched_empty: false }
    }
}

/// What a [`Text`] can be split on: a `char` or a `&str`.
pub trait Separator {
    /// The byte range of the first match in `text`.
    #[doc(hidden)]
    fn find_in(&self, text: &str) -> Option<(usize, usize)>;
}

impl Separator for char {
    #[inline]
    fn find_in(&self, text: &str) -> Option<(usize, usize)> {
        let found = match u8::try_from(*self) {
            // Fields are short, and a plain loop starts sooner than a vector search.
            Ok(byte) if byte.is_ascii() => text.bytes().position(|other| other == byte),
            _ => text.find(*self),
        };
        found.map(|at| (at, at + self.len_utf8()))
    }
}

impl Separator for &str {
    #[inline]
    fn find_in(&self, text: &str) -> Option<(usize, usize)> {
        match *self.as_bytes() {
            [byte] => char::from(byte).find_in(text),
            _ => memchr::memmem::find(text.as_bytes(), self.as_bytes())
                .map(|at| (at, at + self.len())),
        }
    }
}

/// The pieces of a [`Text`] between separators. See [`Text::split`].
#[derive(Clone, Debug)]
pub struct Split<S> {
    text: Text,
    separator: S,
    /// Where the next piece starts, until the last has been given.
    start: Option<usize>,
    /// An empty separator has matched at `start` and must not match there again.
    matched_empty: bool,
}

impl<S: Separator> Iterator for Split<S> {
    type Item = Text;

    #[inline]
    fn next(&mut self) -> Option<Text> {
        let start = self.start.take()?;
        let rest = &self.text[start..];
        let found = if self.matched_empty {
            rest.chars().next().map(|first| (first.len_utf8(), first.len_utf8()))
        } else {
            self.separator.find_in(rest)
        };
        let Some((from, to)) = found else { return Some(rest.into()) };
        self.start = Some(start + to);
        self.matched_empty = from == to;
        Some(rest[..from].into())
    }
}
