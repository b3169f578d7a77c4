//! All of the workspace's `unsafe`.

#![allow(unsafe_code)]

mod memory;
mod string;
mod words;

pub(crate) use memory::{HugePages, prefetch, reserve_batch};
pub(crate) use string::{Raw, short_ascii};
pub use words::Words;
