//! Requests of librdkafka's admin interface, which wait for their answers.

use std::ffi::{CString, c_char};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings::{self as c, rd_kafka_AclOperation_t as Operation, rd_kafka_admin_op_t};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::owned::{Owned, slice_at, string_at};
use crate::partition::{TopicId, TopicPartition};

pub(crate) struct TopicDescription {
    pub(crate) name: String,
    pub(crate) error: Option<RDKafkaErrorCode>,
    /// Brokers before Kafka 2.8 have none.
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: Vec<PartitionDescription>,
    /// It is true if the broker does not say.
    pub(crate) may_write: bool,
}

pub(crate) struct PartitionDescription {
    pub(crate) id: i32,
    pub(crate) has_leader: bool,
}

/// Whether a partition ends before its open transactions, or after them.
#[derive(Clone, Copy)]
pub(crate) enum Isolation {
    Committed,
    Uncommitted,
}

pub(crate) fn queued_events(client: &Client<impl ClientContext>) -> i32 {
    // SAFETY: The client is alive.
    unsafe { c::rd_kafka_outq_len(client.native_ptr()) }
}

/// A request's options, and the queue that its answer comes to.
struct Request {
    options: Owned<c::rd_kafka_AdminOptions_t>,
    queue: Owned<c::rd_kafka_queue_t>,
}

impl Request {
    /// # Safety
    /// `client` must outlive the request and its answer.
    unsafe fn new(
        client: *mut c::rd_kafka_t,
        kind: rd_kafka_admin_op_t,
        timeout: Duration,
    ) -> Self {
        // SAFETY: Both objects are new. librdkafka writes no message to a buffer of no length.
        unsafe {
            let options = c::rd_kafka_AdminOptions_new(client, kind);
            let millis = timeout.as_millis() as i32;
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis, ptr::null_mut(), 0);
            Self {
                options: Owned::new(options, c::rd_kafka_AdminOptions_destroy)
                    .expect("it is a kind"),
                queue: Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)
                    .expect("librdkafka aborts if it has no memory"),
            }
        }
    }

    /// librdkafka answers every request, at the latest with a time-out.
    fn answer(&self) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
        // SAFETY: The queue is alive, and the event that it gives is the caller's.
        unsafe {
            let event = c::rd_kafka_queue_poll(self.queue.as_ptr(), -1);
            let event = Owned::new(event, c::rd_kafka_event_destroy).ok_or(KafkaError::Canceled)?;
            match c::rd_kafka_event_error(event.as_ptr()).into() {
                RDKafkaErrorCode::NoError => Ok(event),
                code => Err(KafkaError::AdminOp(code)),
            }
        }
    }
}

/// Describes each of `names`, which must all differ.
pub(crate) fn describe_topics(
    client: &Client<impl ClientContext>,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Vec<TopicDescription>> {
    let names: Vec<CString> =
        names.iter().map(|name| CString::new(&**name)).collect::<Result<_, _>>()?;
    let mut names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let broker = any_broker(client, timeout)?;
    let client = client.native_ptr();
    // SAFETY: librdkafka copies what it is given. The descriptions belong to the answer, which
    // outlives their use, and all is dropped while the client is borrowed.
    unsafe {
        let request =
            Request::new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout);
        let options = request.options.as_ptr();
        c::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        c::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        let topics = c::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        c::rd_kafka_DescribeTopics(client, topics, options, request.queue.as_ptr());
        c::rd_kafka_TopicCollection_destroy(topics);

        let answer = request.answer()?;
        let result = c::rd_kafka_event_DescribeTopics_result(answer.as_ptr());
        let topics = array(|count| c::rd_kafka_DescribeTopics_result_topics(result, count));
        Ok(topics.iter().map(|&topic| read_description(topic)).collect())
    }
}

/// The id of a broker, and if possible of one that has just answered. Left to itself, librdkafka waits
/// for the controller, which may be down, and which its own mock cluster does not have.
fn any_broker(client: &Client<impl ClientContext>, timeout: Duration) -> KafkaResult<i32> {
    let mut metadata = ptr::null();
    // SAFETY: The client is alive. After a success, the metadata is there and is the caller's.
    unsafe {
        let millis = timeout.as_millis() as i32;
        let client = client.native_ptr();
        match c::rd_kafka_metadata(client, 0, ptr::null_mut(), &mut metadata, millis).into() {
            RDKafkaErrorCode::NoError => {}
            code => return Err(KafkaError::MetadataFetch(code)),
        }
        let c::rd_kafka_metadata { brokers, broker_cnt, orig_broker_id, .. } = *metadata;
        let brokers = slice_at(brokers, broker_cnt as usize).unwrap_or_default();
        let answering = brokers.iter().find(|broker| broker.id == orig_broker_id);
        let id = answering.or(brokers.first()).map(|broker| broker.id);
        c::rd_kafka_metadata_destroy(metadata);
        id.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerNotAvailable))
    }
}

/// # Safety
/// `topic` must be alive.
unsafe fn read_description(topic: *const c::rd_kafka_TopicDescription_t) -> TopicDescription {
    // SAFETY: All that is read belongs to `topic`. The error and the id may be null.
    unsafe {
        let mut partitions = Vec::new();
        for &partition in array(|count| c::rd_kafka_TopicDescription_partitions(topic, count)) {
            let leader = c::rd_kafka_TopicPartitionInfo_leader(partition);
            partitions.push(PartitionDescription {
                id: c::rd_kafka_TopicPartitionInfo_partition(partition),
                has_leader: !leader.is_null() && c::rd_kafka_Node_id(leader) >= 0,
            });
        }
        let id = c::rd_kafka_TopicDescription_topic_id(topic).as_ref().map(|id| {
            TopicId([
                c::rd_kafka_Uuid_most_significant_bits(id),
                c::rd_kafka_Uuid_least_significant_bits(id),
            ])
        });
        let error = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)).into();
        let rights =
            array(|count| c::rd_kafka_TopicDescription_authorized_operations(topic, count));
        TopicDescription {
            name: string_at(c::rd_kafka_TopicDescription_name(topic)),
            error: (error != RDKafkaErrorCode::NoError).then_some(error),
            id: id.filter(|id| id.0 != [0, 0]),
            partitions,
            may_write: rights.is_empty()
                || rights.contains(&Operation::RD_KAFKA_ACL_OPERATION_WRITE),
        }
    }
}

/// Looks up the beginning, the end, or a timestamp that is given as an offset. A partition whose
/// leader does not answer is left out. One that has no record as late as the timestamp gives -1.
pub(crate) fn list_offsets<'a>(
    client: &Client<impl ClientContext>,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    at: Offset,
    isolation: Isolation,
    timeout: Duration,
) -> KafkaResult<Vec<(TopicPartition, i64)>> {
    let mut asked = TopicPartitionList::new();
    for partition in partitions {
        asked.add_partition(&partition.topic, partition.id).set_offset(at)?;
    }
    let isolation = match isolation {
        Isolation::Committed => {
            c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
        }
        Isolation::Uncommitted => {
            c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
        }
    };
    let client = client.native_ptr();
    let mut offsets = Vec::new();
    // SAFETY: As in `describe_topics`.
    unsafe {
        let request =
            Request::new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS, timeout);
        let options = request.options.as_ptr();
        c::rd_kafka_AdminOptions_set_isolation_level(options, isolation);
        c::rd_kafka_ListOffsets(client, asked.ptr(), options, request.queue.as_ptr());

        let answer = request.answer()?;
        let result = c::rd_kafka_event_ListOffsets_result(answer.as_ptr());
        for &info in array(|count| c::rd_kafka_ListOffsets_result_infos(result, count)) {
            let found = &*c::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            if RDKafkaErrorCode::from(found.err) == RDKafkaErrorCode::NoError && found.offset >= -1
            {
                let partition =
                    TopicPartition { topic: string_at(found.topic), id: found.partition };
                offsets.push((partition, found.offset));
            }
        }
    }
    Ok(offsets)
}

/// # Safety
/// `get` must return null, or an array that lives for `'a`, whose length it stores.
unsafe fn array<'a, T>(get: impl FnOnce(&mut usize) -> *const T) -> &'a [T] {
    let mut length = 0;
    let start = get(&mut length);
    // SAFETY: The caller vouches for it.
    unsafe { slice_at(start, length) }.unwrap_or_default()
}
