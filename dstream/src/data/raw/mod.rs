//! All of the workspace's `unsafe`.

#![allow(unsafe_code)]

mod memory;
mod string;
mod words;

pub(crate) use memory::{
    HugePages, LargeVec, prefetch, prefetch_content, reserve_batch, send_blocks_home,
};
pub(crate) use string::{Raw, short_ascii};
pub(crate) use words::RawWords;
