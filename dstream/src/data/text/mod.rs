//! [`Text`], the string type of lines and words.

mod split;
mod string;
mod words;

pub use split::{Separator, Split};
pub use string::Text;
pub use words::{TextRef, Words};
