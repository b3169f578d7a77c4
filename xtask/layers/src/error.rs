//! An error means that the check could not be made. What the check finds is a violation.

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
