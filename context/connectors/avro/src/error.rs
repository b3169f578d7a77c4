use std::fmt::Display;

/// Why a schema or a record was refused.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", .0.path.iter().rev().map(|name| format!("in `{name}`, ")).collect::<String>(), .0.cause)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    cause: String,
    /// The fields that lead to the fault, the innermost first.
    path: Vec<String>,
    is_unwanted_null: bool,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn new(cause: impl Display) -> Self {
        Self(Box::new(Details {
            cause: cause.to_string(),
            path: Vec::new(),
            is_unwanted_null: false,
        }))
    }

    pub(crate) fn unwanted_null() -> Self {
        let mut error = Self::new("the schema has no place for null");
        error.0.is_unwanted_null = true;
        error
    }

    pub(crate) fn in_field(mut self, name: &str) -> Self {
        self.0.path.push(name.to_owned());
        self
    }

    /// Whether the whole record was `None`, and the schema does not allow that.
    pub fn is_absent_record(&self) -> bool {
        self.0.is_unwanted_null && self.0.path.is_empty()
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}
