//! Which failures of a sink are waited out, and for how long.

use std::time::{Duration, Instant};

use microbeat_dstream::{BoxError, Control};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::broker::{NoAnswer, RETRY_PAUSE};

/// How long brokers that are away are waited for.
const RETRY_LIMIT: Duration = Duration::from_secs(300);

pub(super) fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        error => error.rdkafka_error_code(),
    }
}

pub(super) fn code_in(error: &BoxError) -> Option<Code> {
    error.downcast_ref().and_then(code_of)
}

pub(super) fn is_transient(error: &BoxError) -> bool {
    match code_in(error) {
        None => error.is::<NoAnswer>(),
        Some(
            Code::UnknownTopic
            | Code::InvalidTransactionTimeout
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::ClusterAuthorizationFailed,
        ) => false,
        Some(_) => true,
    }
}

/// Calls `attempt` until it succeeds, fails in a way that will not pass, or has failed for too long.
pub(super) fn persist<R>(
    problem: &str,
    control: &Control,
    will_pass: impl Fn(&BoxError) -> bool,
    mut attempt: impl FnMut() -> Result<R, BoxError>,
) -> Result<R, BoxError> {
    let mut failing_since = None;
    loop {
        let error = match attempt() {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        let is_overdue = failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_LIMIT;
        if !will_pass(&error) || is_overdue || control.is_aborted() {
            return Err(error);
        }
        log::warn!("{problem}: {error}; trying again");
        control.sleep(RETRY_PAUSE);
    }
}
