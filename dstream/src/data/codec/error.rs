/// Deeper values are refused, so that a damaged file cannot overflow the stack.
pub(super) const MAX_DEPTH: usize = 256;

/// A value could not be encoded, or bytes are not a value of the type asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
#[allow(clippy::box_collection, reason = "a one-word error keeps results in registers")]
pub struct CodecError(Box<String>);

impl CodecError {
    #[cold]
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self(Box::new(message.to_string()))
    }

    pub(super) fn too_deep() -> Self {
        Self::new(format_args!("the value is nested more than {MAX_DEPTH} levels deep"))
    }
}

impl serde::ser::Error for CodecError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for CodecError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}
