//! Safe wrappers for the calls of librdkafka that `rdkafka` lacks: topic ids, leader epochs, offsets
//! that fail one by one, and records in bulk.

#![allow(unsafe_code, reason = "this is the one module that calls librdkafka directly")]

mod admin;
mod epochs;
mod fetch;
mod owned;
mod produce;

pub(crate) use admin::{Isolation, TopicDescription, describe_topics, list_offsets, queued_events};
pub(crate) use epochs::{leader_epochs, position_list};
pub(crate) use fetch::{Feed, FeedId, Fetched, Queue};
pub(crate) use produce::{Bulk, NotTaken, flush};
