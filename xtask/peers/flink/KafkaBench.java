import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Word count over the whole topic `corpus`, in Flink's fastest form: with a hand-written combiner. */
public class KafkaBench {
    static final AtomicLong cpuAtStart = new AtomicLong();

    static long cpuNanos() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    /** Counts the words of the lines, or sums the counts, until the input ends. */
    static class Count<T> extends AbstractStreamOperator<Tuple2<String, Integer>>
            implements OneInputStreamOperator<T, Tuple2<String, Integer>>, BoundedOneInput {
        final HashMap<String, int[]> counts = new HashMap<>();

        @Override public void processElement(StreamRecord<T> record) {
            if (counts.isEmpty() && FlinkBench.start.compareAndSet(0, System.nanoTime())) cpuAtStart.set(cpuNanos());
            if (record.getValue() instanceof String line) {
                for (String w : line.split(" ")) counts.computeIfAbsent(w, k -> new int[1])[0]++;
            } else if (record.getValue() instanceof Tuple2<?, ?> pair) {
                counts.computeIfAbsent((String) pair.f0, k -> new int[1])[0] += (Integer) pair.f1;
            }
        }

        @Override public void endInput() {
            counts.forEach((w, n) -> output.collect(new StreamRecord<>(Tuple2.of(w, n[0]))));
        }
    }

    static void run(String brokers, int runs) throws Exception {
        for (int run = 0; run <= runs; run++) {
            for (AtomicLong a : List.of(FlinkBench.start, FlinkBench.end, FlinkBench.sum)) a.set(0);
            var source = KafkaSource.<String>builder().setBootstrapServers(brokers).setTopics("corpus")
                    .setStartingOffsets(OffsetsInitializer.earliest()).setBounded(OffsetsInitializer.latest())
                    .setProperty("max.poll.records", "10000").setValueOnlyDeserializer(new SimpleStringSchema()).build();
            var env = FlinkBench.environment();
            org.apache.flink.api.common.typeinfo.TypeInformation<Tuple2<String, Integer>> pairs = Types.TUPLE(Types.STRING, Types.INT);
            env.fromSource(source, WatermarkStrategy.noWatermarks(), "corpus").transform("combine", pairs, new Count<String>())
                    .keyBy(new FlinkBench.Word()).transform("sum", pairs, new Count<Tuple2<String, Integer>>())
                    .flatMap(new FlinkBench.Digest()).sinkTo(new DiscardingSink<>());
            env.execute();
            System.out.printf("%s secs=%.3f cpu_secs=%.3f sum=%s%n", run == 0 ? "warm-up" : "kafka",
                    (FlinkBench.end.get() - FlinkBench.start.get()) / 1e9, (cpuNanos() - cpuAtStart.get()) / 1e9, FlinkBench.sum);
        }
    }
}
