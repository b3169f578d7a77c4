//! Records as bytes, on their way from the workers to a producer.

use microbeat_dstream::{BoxError, Control};
use serde::{Deserialize, Serialize};

use super::encoding::{Encode, Encoding};
use super::record::{Attributes, Produce};

/// How much of a key an error shows.
const KEY_EXCERPT_BYTES: usize = 100;

/// Records in order, whose keys and values lie one after another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Encoded {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    key_length: Option<usize>,
    value_length: Option<usize>,
    attributes: Option<Box<Attributes>>,
}

/// One record of an [`Encoded`].
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) attributes: Option<&'a Attributes>,
}

/// A record that has no bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unencodable {
    pub(super) position: String,
    pub(super) cause: String,
}

/// How a sink encodes keys and values.
#[derive(Clone)]
pub(super) struct Encodings<K, V> {
    pub(super) keys: K,
    pub(super) values: V,
}

impl<K: Encoding, V: Encoding> Encodings<K, V> {
    pub(super) fn prepare(&self, topics: &[String], control: &Control) -> Result<(), BoxError> {
        let subjects =
            |suffix| Vec::from_iter(topics.iter().map(|topic| format!("{topic}-{suffix}")));
        self.keys.prepare(&subjects("key"), control)?;
        self.values.prepare(&subjects("value"), control)
    }

    /// Appends a record to `out`, or leaves that as it was.
    #[inline]
    pub(super) fn encode<R: Produce>(&self, record: R, out: &mut Encoded) -> Result<(), Unencodable>
    where
        K: Encode<R::Key>,
        V: Encode<R::Value>,
    {
        let (key, value, attributes) = record.into_parts();
        let start = out.bytes.len();
        let key_length = append(&self.keys, &key, &mut out.bytes)
            .map_err(|cause| Unencodable { position: "a key".into(), cause: cause.to_string() })?;
        match append(&self.values, &value, &mut out.bytes) {
            Ok(value_length) => {
                out.entries.push(Entry {
                    key_length,
                    value_length,
                    attributes: attributes.map(Box::new),
                });
                Ok(())
            }
            Err(cause) => {
                let key = out.bytes.split_off(start);
                Err(Unencodable {
                    position: describe(key_length.and(Some(&key))),
                    cause: cause.to_string(),
                })
            }
        }
    }
}

#[inline]
fn append<T>(
    encoding: &impl Encode<T>,
    item: &T,
    bytes: &mut Vec<u8>,
) -> Result<Option<usize>, BoxError> {
    let start = bytes.len();
    let outcome = encoding.encode(item, bytes);
    if let Ok(true) = outcome {
        return Ok(Some(bytes.len() - start));
    }
    bytes.truncate(start);
    outcome.map(|_| None)
}

impl Encoded {
    /// An empty one, with room for so many `records` of about `record_bytes` each.
    pub(super) fn with_room(records: usize, record_bytes: usize) -> Self {
        let bytes = records * record_bytes;
        Self { bytes: Vec::with_capacity(bytes + bytes / 16), entries: Vec::with_capacity(records) }
    }

    /// The mean size of a key with its value.
    pub(super) fn record_bytes(&self) -> usize {
        self.bytes.len().div_ceil(self.entries.len().max(1))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Outgoing<'_>> {
        let mut bytes = self.bytes.as_slice();
        self.entries.iter().map(move |entry| Outgoing {
            key: entry.key_length.and_then(|length| bytes.split_off(..length)),
            value: entry.value_length.and_then(|length| bytes.split_off(..length)),
            attributes: entry.attributes.as_deref(),
        })
    }
}

impl<'a> Outgoing<'a> {
    /// The topic that the record names.
    pub(super) fn topic(&self) -> Option<&'a str> {
        self.attributes?.topic.as_deref()
    }

    /// The partition that the record names.
    pub(super) fn partition(&self) -> Option<i32> {
        self.attributes?.partition
    }

    /// The bytes of its key, value and headers.
    pub(super) fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.attributes.iter().flat_map(|attributes| &attributes.headers);
        let headers: usize =
            headers.map(|(name, value)| name.len() + length(value.as_deref())).sum();
        length(self.key) + length(self.value) + headers
    }

    pub(super) fn describe(&self) -> String {
        let timestamp = self.attributes.and_then(|attributes| attributes.timestamp);
        match timestamp {
            Some(time) => format!("{} and the timestamp {}", describe(self.key), time.rfc3339()),
            None => describe(self.key),
        }
    }
}

fn describe(key: Option<&[u8]>) -> String {
    match key {
        Some(key) => {
            let excerpt = String::from_utf8_lossy(&key[..key.len().min(KEY_EXCERPT_BYTES)]);
            format!("the record with the key {excerpt:?}")
        }
        None => "a record with no key".to_owned(),
    }
}
