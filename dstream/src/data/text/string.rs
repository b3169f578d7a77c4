use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::data::raw::Raw;

/// An immutable string of 16 bytes that derefs to `str`.
///
/// Up to 15 bytes are stored inline, and are copied, hashed and compared as one number. A longer
/// text has a buffer of its own, which clones share, so one that is kept in state never pins the input that it came from.
/// It does not hash as `str` does, and so is not `Borrow<str>`: look it up by `&Text::from(key)`.
///
/// ```
/// use microbeat_dstream::Text;
///
/// let line = Text::from("GET /index.html,200");
/// assert_eq!(line.split(',').last().unwrap().parse(), Ok(200));
/// assert!(line.starts_with("GET"));
/// assert_eq!(line.words().collect::<Vec<_>>(), ["GET", "/index.html,200"]);
/// ```
#[derive(Clone, PartialEq)]
pub struct Text(pub(super) Raw);

impl Text {
    /// The text as a string slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl Default for Text {
    fn default() -> Self {
        Self(Raw::EMPTY)
    }
}

impl std::ops::Deref for Text {
    type Target = str;
    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        Self(Raw::new(text))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.as_str().into()
    }
}

impl Eq for Text {}

macro_rules! compares_with {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Text {
            #[inline]
            fn eq(&self, other: &$other) -> bool {
                *self.as_str() == other[..]
            }
        }

        impl PartialEq<Text> for $other {
            #[inline]
            fn eq(&self, other: &Text) -> bool {
                other == self
            }
        }
    )*};
}
compares_with!(str, &str, String);

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Text {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self.0.inline() {
            Some(whole) => hasher.write_u128(whole),
            // As `str` does it, but spelt out so that it is inlined and the hasher stays in registers.
            None => {
                hasher.write(self.as_bytes());
                hasher.write_u8(0xff);
            }
        }
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Serialize for Text {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            #[inline]
            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}
