import java.io.BufferedReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.source.legacy.RichParallelSourceFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.api.windowing.assigners.*;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Nexmark's queries 5, 8 and 11, on the lines that the `bench` program writes. */
public class Nexmark {
    static final Duration TEN = Duration.ofSeconds(10), TWO = Duration.ofSeconds(2);

    /** Emits (key, mark) for the events that the query reads. */
    static class Events extends RichParallelSourceFunction<Tuple2<Long, Integer>> {
        final List<String> files;
        final int query;
        Events(List<String> files, int query) { this.files = files; this.query = query; }

        @Override public void run(SourceContext<Tuple2<Long, Integer>> ctx) throws Exception {
            FlinkBench.start.compareAndSet(0, System.nanoTime());
            long count = 0;
            for (int i = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask(); i < files.size(); i += 2) {
                try (BufferedReader in = Files.newBufferedReader(Path.of(files.get(i)))) {
                    for (String line; (line = in.readLine()) != null; ) {
                        int first = line.indexOf(',', 2), second = line.indexOf(',', first + 1);
                        long time = Long.parseLong(line, 2, first, 10);
                        char kind = line.charAt(0);
                        if ((kind == 'B') != (query == 8)) {
                            long key = kind == 'A' || query == 11
                                    ? Long.parseLong(line, second + 1, line.length(), 10) : Long.parseLong(line, first + 1, second, 10);
                            ctx.collectWithTimestamp(Tuple2.of(key, kind == 'A' ? 2 : 1), time);
                        }
                        if (++count % 20_000 == 0) ctx.emitWatermark(new Watermark(time - 4000));
                    }
                }
            }
        }
        @Override public void cancel() {}
    }

    static class Key implements KeySelector<Tuple2<Long, Integer>, Long> {
        @Override public Long getKey(Tuple2<Long, Integer> p) { return p.f0; }
    }

    /** Adds the marks, or joins their bits. */
    static class Fold implements AggregateFunction<Tuple2<Long, Integer>, Integer, Integer> {
        final boolean adds;
        Fold(boolean adds) { this.adds = adds; }
        @Override public Integer createAccumulator() { return 0; }
        @Override public Integer add(Tuple2<Long, Integer> p, Integer a) { return merge(a, p.f1); }
        @Override public Integer getResult(Integer a) { return a; }
        @Override public Integer merge(Integer a, Integer b) { return adds ? a + b : a | b; }
    }

    static Tuple2<String, Integer> result(long number) { return Tuple2.of("", (int) (number % 1_000_003)); }

    static class Counted implements WindowFunction<Integer, Tuple3<Long, Long, Integer>, Long, TimeWindow> {
        @Override public void apply(Long key, TimeWindow w, Iterable<Integer> in, Collector<Tuple3<Long, Long, Integer>> out) {
            out.collect(Tuple3.of(w.getEnd(), key, in.iterator().next()));
        }
    }

    static class End implements KeySelector<Tuple3<Long, Long, Integer>, Long> {
        @Override public Long getKey(Tuple3<Long, Long, Integer> t) { return t.f0; }
    }

    static class Hottest implements WindowFunction<Tuple3<Long, Long, Integer>, Tuple2<String, Integer>, Long, TimeWindow> {
        @Override public void apply(Long end, TimeWindow w, Iterable<Tuple3<Long, Long, Integer>> in, Collector<Tuple2<String, Integer>> out) {
            int most = 0;
            for (var t : in) most = Math.max(most, t.f2);
            for (var t : in) if (t.f2 == most) out.collect(result(end + t.f1 + most));
        }
    }

    static class NewSellers implements WindowFunction<Integer, Tuple2<String, Integer>, Long, TimeWindow> {
        @Override public void apply(Long person, TimeWindow w, Iterable<Integer> in, Collector<Tuple2<String, Integer>> out) {
            if (in.iterator().next() == 3) out.collect(result(w.getEnd() + person));
        }
    }

    static class Sessions implements WindowFunction<Integer, Tuple2<String, Integer>, Long, TimeWindow> {
        @Override public void apply(Long bidder, TimeWindow w, Iterable<Integer> in, Collector<Tuple2<String, Integer>> out) {
            out.collect(result(w.getStart() + w.getEnd() + bidder + in.iterator().next()));
        }
    }

    static StreamExecutionEnvironment query(StreamExecutionEnvironment env, String mode, List<String> files) {
        int query = Integer.parseInt(mode.substring("nexmark:".length()));
        var keyed = env.addSource(new Events(files, query)).keyBy(new Key());
        DataStream<Tuple2<String, Integer>> results = switch (query) {
            case 5 -> keyed.window(SlidingEventTimeWindows.of(TEN, TWO)).aggregate(new Fold(true), new Counted())
                    .keyBy(new End()).window(TumblingEventTimeWindows.of(TWO)).apply(new Hottest());
            case 8 -> keyed.window(TumblingEventTimeWindows.of(TEN)).aggregate(new Fold(false), new NewSellers());
            default -> keyed.window(EventTimeSessionWindows.withGap(TEN)).aggregate(new Fold(true), new Sessions());
        };
        results.flatMap(new FlinkBench.Digest()).sinkTo(new DiscardingSink<>());
        return env;
    }
}
