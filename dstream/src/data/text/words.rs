use super::string::Text;
use crate::data::raw::RawWords;

impl Text {
    /// What [`str::split_ascii_whitespace`] gives, from an iterator that borrows nothing.
    #[inline(always)]
    pub fn words(self) -> Words {
        Words(RawWords::new(self.0))
    }
}

/// The words of a [`Text`], as [`str::split_ascii_whitespace`] gives them.
pub struct Words(RawWords);

impl Iterator for Words {
    type Item = Text;

    #[inline(always)]
    fn next(&mut self) -> Option<Text> {
        Some(Text(self.0.next()?))
    }
}

/// Lets [`words`](Text::words) be called on a reference too. It is in `microbeat`'s prelude.
pub trait TextRef {
    /// The words of a clone.
    fn words(self) -> Words;
}

impl TextRef for &Text {
    #[inline]
    fn words(self) -> Words {
        self.clone().words()
    }
}
