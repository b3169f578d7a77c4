import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.Properties;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple7;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.core.execution.CheckpointingMode;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The Kafka-to-Kafka job on Flink, with checkpoints and an exactly-once sink. */
public class FlinkClicks {
    /** The fields of a `Clicks.Charge`, in order. Flink shuffles a tuple faster than a class with named fields. */
    public static class Row extends Tuple7<String, String, Long, String, String, Long, Long> {}

    static class Parse extends AbstractDeserializationSchema<Row> {
        // The source hands each row on before it parses the next, so one is enough.
        private final Row row = new Row();

        @Override public Row deserialize(byte[] json) {
            Clicks.markRecord();
            Clicks.Click click = Clicks.parse(json);
            row.setFields(click.time, click.id, click.user, click.kind, click.section(), click.chargedCents(), 0L);
            return row;
        }
    }

    static class AddTotal extends RichMapFunction<Row, Row> {
        private transient ValueState<Long> total;

        @Override public void open(OpenContext context) {
            total = getRuntimeContext().getState(new ValueStateDescriptor<>("total", Types.LONG));
        }

        @Override public Row map(Row row) throws Exception {
            Long before = total.value();
            row.f6 = before == null ? row.f5 : before + row.f5;
            total.update(row.f6);
            return row;
        }
    }

    record Write(String topic) implements KafkaRecordSerializationSchema<Row> {
        @Override public ProducerRecord<byte[], byte[]> serialize(Row row, KafkaSinkContext context, Long timestamp) {
            var charge = new Clicks.Charge(row.f0, row.f1, row.f2, row.f3, row.f4, row.f5, row.f6);
            return new ProducerRecord<>(topic, row.f2.toString().getBytes(StandardCharsets.UTF_8), Clicks.toJson(charge));
        }
    }

    static void run(String brokers, String input, String output) throws Exception {
        var consumerSettings = new Properties();
        consumerSettings.putAll(Clicks.CONSUMER_SETTINGS);
        consumerSettings.put("register.consumer.metrics", "false");
        var source = KafkaSource.<Row>builder().setBootstrapServers(brokers).setTopics(input).setGroupId(output)
                .setStartingOffsets(OffsetsInitializer.earliest()).setBounded(OffsetsInitializer.latest())
                .setProperties(consumerSettings).setValueOnlyDeserializer(new Parse()).build();

        var producerSettings = new Properties();
        producerSettings.putAll(Clicks.PRODUCER_SETTINGS);
        producerSettings.put("register.producer.metrics", "false");
        var sink = KafkaSink.<Row>builder().setKafkaProducerConfig(producerSettings).setBootstrapServers(brokers)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE).setTransactionalIdPrefix(output)
                .setRecordSerializer(new Write(output)).build();

        var settings = new Configuration();
        settings.setString("execution.checkpointing.dir", Files.createTempDirectory("checkpoints").toUri().toString());
        // A fallback to Kryo would slow the shuffle, so it is made an error.
        settings.setString("pipeline.generic-types", "false");
        var env = FlinkBench.environment();
        env.configure(settings);
        env.enableCheckpointing(Clicks.COMMIT_INTERVAL_MS, CheckpointingMode.EXACTLY_ONCE);
        env.fromSource(source, WatermarkStrategy.noWatermarks(), input)
                .keyBy(row -> row.f2, Types.LONG).map(new AddTotal()).sinkTo(sink);
        // A bounded job ends with a checkpoint, which commits its last transactions.
        env.execute();
        Clicks.markLastCommit();
    }
}
