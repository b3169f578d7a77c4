//! What an error among a partition's records means.

use microbeat_dstream::BoxError;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::split::Setback;
use crate::native::Fetched;
use crate::partition::TopicPartition;

/// Records whose checksum fails are fetched this often before the job stops.
const MAX_FETCHES: u32 = 3;

pub(super) enum FetchError {
    /// The replica that answered has no more. It may be behind the leader.
    End {
        offset: i64,
    },
    Setback(Setback),
    /// The consumer rides it out by itself.
    Transient,
}

/// Remembers where checksums have failed.
#[derive(Default)]
pub(super) struct Damage {
    failures: foldhash::HashMap<(TopicPartition, i64), u32>,
}

impl Damage {
    /// Fails for an error that will not pass.
    #[cold]
    pub(super) fn judge(
        &mut self,
        code: Code,
        error: &Fetched,
        partition: &TopicPartition,
    ) -> Result<FetchError, BoxError> {
        let offset = error.offset();
        let text = String::from_utf8_lossy(error.value().unwrap_or_default());
        Ok(match code {
            Code::PartitionEOF => FetchError::End { offset },
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                FetchError::Setback(match truncation_point(&text) {
                    Some(end) => Setback::Truncated { end },
                    None => Setback::OutOfRange,
                })
            }
            Code::BadMessage | Code::BadCompression | Code::InvalidMessage => {
                let failures = self.failures.entry((partition.clone(), offset)).or_default();
                *failures += 1;
                let problem =
                    format!("the records from offset {offset} of {partition} are damaged: {text}");
                if *failures >= MAX_FETCHES {
                    return Err(
                        format!("{problem}. Make another replica the partition's leader").into()
                    );
                }
                log::warn!("{problem}; fetching them again");
                FetchError::Setback(Setback::Damaged)
            }
            Code::TopicAuthorizationFailed | Code::NotImplemented | Code::Fatal => {
                return Err(format!("cannot read {partition}: {text}").into());
            }
            _ => FetchError::Transient,
        })
    }
}

/// librdkafka gives the offset only in its message. It is -1 if the broker knows no such epoch.
fn truncation_point(message: &str) -> Option<i64> {
    let (_, rest) = message.split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok()
}
