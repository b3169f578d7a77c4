//! The sink when every worker produces. A shuffle brings each partition's records to one worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use microbeat_dstream::{
    Batch, BoxError, DStream, Delivery, LookupTable, Origin, Output, SavedBatch, Sink, SinkContext,
    SinkWriter, Storable, Text, Time,
};
use parking_lot::Mutex;

use super::encoded::{Encoded, Encodings, Unencodable};
use super::encoding::{Encode, Encoding};
use super::markers::{Markers, Scope};
use super::opening::{self, Opened};
use super::options::SinkOptions;
use super::owner::Owner;
use super::record::Produce;
use super::transactions::{Shard, Transactions};
use crate::client::ServeEvents;
use crate::partition::TopicPartition;

/// How often to look whether the topics have gained partitions.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
const PARTITIONER: &str = "murmur2_random";

/// A record as bytes, or why it has none.
type Parcel = Result<Encoded, Unencodable>;

#[track_caller]
pub(super) fn attach<R, K, V>(
    stream: &DStream<R>,
    options: SinkOptions,
    encodings: Encodings<K, V>,
) -> Output
where
    R: Produce + Storable,
    K: Encode<R::Key>,
    V: Encode<R::Value>,
{
    let leader = Arc::<Mutex<Option<Leader>>>::default();
    // A table is logged with each batch, so a replay chooses the same partitions if a topic has grown.
    let partition_counts = LookupTable::reloading(LISTING_INTERVAL, {
        let leader = leader.clone();
        move || leader.lock().as_mut().ok_or("the sink was not opened")?.count_partitions()
    });
    let own_topic = Text::from(options.topic());
    let sink = ShardedSink { options, encodings: encodings.clone(), leader };
    let by_topic = stream.map({
        let own_topic = own_topic.clone();
        move |record| {
            let mut encoded = Encoded::default();
            let parcel = encodings.encode(record, &mut encoded).map(|()| encoded);
            let named = parcel.iter().flat_map(Encoded::iter).find_map(|record| record.topic());
            (named.map_or_else(|| own_topic.clone(), Text::from), parcel)
        }
    });
    let by_partition = by_topic.lookup(&partition_counts).map(move |(topic, (parcel, count))| {
        match parcel.and_then(|encoded| Ok((choose_partition(&encoded, &topic, count)?, encoded))) {
            Ok((id, encoded)) => ((topic, id), Ok(encoded)),
            Err(fault) => ((own_topic.clone(), 0), Err(fault)),
        }
    });
    by_partition.group_by_key().output(sink)
}

/// As Java's clients do, except that a record with no key must go to the same partition in a replay.
fn choose_partition(
    encoded: &Encoded,
    topic: &str,
    count: Option<u32>,
) -> Result<i32, Unencodable> {
    let record = encoded.iter().next().expect("a parcel has one record");
    let refuse = |cause| Unencodable { position: record.describe(), cause };
    let count = count.ok_or_else(|| {
        refuse(format!("its topic {topic:?} is not among the sink's `other_topics`"))
    })?;
    match (record.partition(), record.key) {
        (Some(id), _) if (0..count.cast_signed()).contains(&id) => Ok(id),
        (Some(id), _) => Err(refuse(format!(
            "the topic {topic:?} has {count} partitions, so none is number {id}"
        ))),
        (None, Some(key)) => {
            Ok(((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % count).cast_signed())
        }
        (None, None) => Ok(0),
    }
}

struct ShardedSink<K, V> {
    options: SinkOptions,
    encodings: Encodings<K, V>,
    leader: Arc<Mutex<Option<Leader>>>,
}

/// What process 0 does between the workers' transactions.
struct Leader {
    options: SinkOptions,
    workers: usize,
    markers: Markers,
    owner: Owner,
    partitions: Vec<TopicPartition>,
    /// Whether some of those may have no marker yet.
    has_grown: bool,
    last_saved: Option<SavedBatch>,
}

impl Leader {
    fn count_partitions(&mut self) -> Result<BTreeMap<Text, u32>, BoxError> {
        let partitions = opening::writable_partitions(&self.markers.broker, &self.options)?;
        self.has_grown |= partitions != self.partitions;
        self.partitions = partitions;
        let mut counts = BTreeMap::new();
        for partition in &self.partitions {
            *counts.entry(Text::from(&*partition.topic)).or_default() += 1;
        }
        Ok(counts)
    }
}

type Group = ((Text, i32), Vec<Parcel>);

impl<K: Encoding, V: Encoding> Sink<Group> for ShardedSink<K, V> {
    type Part = ();
    const DELIVERY: Delivery = Delivery::InTurn;

    fn kind(&self) -> &'static str {
        "kafka_sink"
    }

    fn open(&mut self, context: SinkContext) -> Result<Option<Time>, BoxError> {
        let options = self.options.clone();
        if options.client.get("partitioner").is_some_and(|given| given != PARTITIONER) {
            return Err(format!("`on_all_workers` has only the partitioner {PARTITIONER}").into());
        }
        let Opened { markers, partitions, last_batch, last_saved, .. } =
            opening::open(&options, &context, Scope::Partition, self.leader.lock().is_some())?;
        self.encodings.prepare(&options.topics, &context.control)?;
        let owner = Owner::new(&options, &context)?;
        let workers = context.workers;
        *self.leader.lock() = Some(Leader {
            options,
            workers,
            markers,
            owner,
            partitions,
            has_grown: false,
            last_saved,
        });
        Ok(last_batch)
    }

    fn last_saved(&self) -> Option<SavedBatch> {
        self.leader.lock().as_ref()?.last_saved.clone()
    }

    fn join(&mut self, context: SinkContext) -> Result<(), BoxError> {
        self.encodings.prepare(&self.options.topics, &context.control)
    }

    fn writer(
        &mut self,
        context: SinkContext,
    ) -> Result<impl SinkWriter<Group, ()> + use<K, V>, BoxError> {
        let transactions = Transactions::of_worker(self.options.clone(), context.clone())?;
        Ok(ShardWriter { transactions, context, shards: Vec::new() })
    }

    fn commit(&mut self, batch: Batch, _: Vec<()>) -> Result<(), BoxError> {
        let mut leader = self.leader.lock();
        let leader = leader.as_mut().ok_or("the sink was not opened")?;
        leader.markers.broker.client.serve_events();
        if std::mem::take(&mut leader.has_grown)
            || batch.replayed
            || leader.markers.is_renewal_due()
        {
            match leader.owner.renew(leader.workers) {
                Ok(()) => leader.markers.renew(&leader.partitions, Scope::Partition),
                Err(error) => leader.markers.postpone_renewal(&error),
            }
        }
        Ok(())
    }
}

struct ShardWriter {
    transactions: Transactions,
    context: SinkContext,
    shards: Vec<Shard>,
}

impl SinkWriter<Group, ()> for ShardWriter {
    fn write(&mut self, _: &Origin, groups: &mut Vec<Group>) -> Result<(), BoxError> {
        for ((topic, id), parcels) in groups.drain(..) {
            let mut records = Vec::new();
            for parcel in parcels {
                match parcel {
                    Ok(encoded) => records.push(encoded),
                    Err(Unencodable { position, cause }) => self.context.reject(position, cause)?,
                }
            }
            self.shards.push(Shard { marker: TopicPartition::new(&topic, id), records });
        }
        Ok(())
    }

    fn prepare(&mut self, batch: Batch) -> Result<(), BoxError> {
        self.transactions.write(batch, &std::mem::take(&mut self.shards))
    }
}
