import java.nio.file.Files;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;

import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueBytesStoreSupplier;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The Kafka-to-Kafka job on Kafka Streams. Usage: (memory|rocksdb) BROKERS OUTPUT_TOPIC. */
public class StreamsClicks {
    static final String STORE = "totals";
    static final int USERS = 100_000;

    /** The input is keyed by user already, so the job needs no repartition topic. */
    static class AddTotal implements FixedKeyProcessor<byte[], byte[], byte[]> {
        private final long[] endOffsets;
        private final CountDownLatch unfinishedPartitions;
        private FixedKeyProcessorContext<byte[], byte[]> context;
        private KeyValueStore<Long, Long> totals;
        private long lastOffset;

        AddTotal(long[] endOffsets, CountDownLatch unfinishedPartitions) {
            this.endOffsets = endOffsets;
            this.unfinishedPartitions = unfinishedPartitions;
        }

        @Override public void init(FixedKeyProcessorContext<byte[], byte[]> context) {
            this.context = context;
            totals = context.getStateStore(STORE);
            lastOffset = endOffsets[context.taskId().partition()] - 1;
        }

        @Override public void process(FixedKeyRecord<byte[], byte[]> record) {
            Clicks.markRecord();
            Clicks.Click click = Clicks.parse(record.value());
            long cents = click.chargedCents();
            Long before = totals.get(click.user);
            long total = before == null ? cents : before + cents;
            totals.put(click.user, total);
            var charge = new Clicks.Charge(click.time, click.id, click.user, click.kind, click.section(), cents, total);
            context.forward(record.withValue(Clicks.toJson(charge)));

            // The other engines commit at the end of the input, so this one must not wait out its interval.
            if (context.recordMetadata().orElseThrow().offset() == lastOffset) {
                context.commit();
                unfinishedPartitions.countDown();
            }
        }
    }

    static KeyValueBytesStoreSupplier store(String kind) {
        return switch (kind) {
            // This is a hash table with room for every user. `inMemoryKeyValueStore` is a slower tree.
            case "memory" -> Stores.lruMap(STORE, 2 * USERS);
            case "rocksdb" -> Stores.persistentKeyValueStore(STORE);
            default -> throw new IllegalArgumentException(kind);
        };
    }

    static Properties settings(String brokers, String application) throws Exception {
        var settings = new Properties();
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, brokers);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, application);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, Files.createTempDirectory("state").toString());
        settings.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, 2);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, Clicks.COMMIT_INTERVAL_MS);
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
        // A partition whose buffer overflows is paused, which holds up its next fetch.
        settings.put("buffered.records.per.partition", 100_000);
        Clicks.CONSUMER_SETTINGS.forEach((name, value) -> settings.put(StreamsConfig.consumerPrefix(name), value));
        Clicks.PRODUCER_SETTINGS.forEach((name, value) -> settings.put(StreamsConfig.producerPrefix(name), value));
        return settings;
    }

    static long[] endOffsets(Admin admin, String topic) throws Exception {
        long[] offsets = new long[Clicks.PARTITIONS];
        for (int number = 0; number < offsets.length; number++) {
            var partition = new TopicPartition(topic, number);
            offsets[number] = admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition).get().offset();
        }
        return offsets;
    }

    /** The group's offsets are part of each transaction, so they reach the end with the last commit. */
    static boolean hasCommitted(Admin admin, String group, String topic, long[] endOffsets) throws Exception {
        var committed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        for (int number = 0; number < endOffsets.length; number++) {
            var position = committed.get(new TopicPartition(topic, number));
            if (position == null || position.offset() < endOffsets[number]) return false;
        }
        return true;
    }

    static void run(String brokers, String input, String output, String storeKind) throws Exception {
        try (Admin admin = Clicks.admin(brokers)) {
            long[] endOffsets = endOffsets(admin, input);
            var unfinishedPartitions = new CountDownLatch(Clicks.PARTITIONS);
            var builder = new StreamsBuilder();
            builder.addStateStore(Stores.keyValueStoreBuilder(store(storeKind), Serdes.Long(), Serdes.Long()));
            builder.stream(input, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                    .processValues(() -> new AddTotal(endOffsets, unfinishedPartitions), STORE)
                    .to(output, Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));

            try (var streams = new KafkaStreams(builder.build(), settings(brokers, output))) {
                // Without this, a failed job would leave the main thread waiting.
                streams.setStateListener((state, previous) -> {
                    if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
                });
                streams.start();
                unfinishedPartitions.await();
                while (!hasCommitted(admin, output, input, endOffsets)) Thread.sleep(10);
                Clicks.markLastCommit();
            }
        }
    }

    public static void main(String[] args) throws Exception {
        String storeKind = args[0];
        String brokers = args[1];
        Clicks.measure(brokers, args[2], (input, output) -> run(brokers, input, output, storeKind));
    }
}
