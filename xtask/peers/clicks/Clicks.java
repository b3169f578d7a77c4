import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.Map;

import com.fasterxml.jackson.annotation.JsonPropertyOrder;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import com.sun.management.OperatingSystemMXBean;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** What Flink and Kafka Streams share in the Kafka-to-Kafka job: records, JSON, client settings and timing. */
public class Clicks {
    static final String TOPIC = "clicks";
    static final String WARM_UP_TOPIC = "clicks-warm-up";
    static final int PARTITIONS = 2;
    static final int COMMIT_INTERVAL_MS = 1000;

    // A socket buffer of -1 lets the system size it, as librdkafka does.
    static final Map<String, String> CONSUMER_SETTINGS = Map.of(
            "isolation.level", "read_committed",
            "max.poll.records", "10000",
            "max.partition.fetch.bytes", "4194304",
            "receive.buffer.bytes", "-1");
    static final Map<String, String> PRODUCER_SETTINGS = Map.of(
            "batch.size", "524288",
            "linger.ms", "100",
            "buffer.memory", "67108864",
            "send.buffer.bytes", "-1",
            "transaction.timeout.ms", "60000");

    /** An input record. It has setters because Blackbird speeds up methods, and not fields. */
    public static class Click {
        String time, id, kind, country, url, agent, referrer;
        long user, cents;
        int status;

        public void setTime(String time) { this.time = time; }
        public void setId(String id) { this.id = id; }
        public void setUser(long user) { this.user = user; }
        public void setKind(String kind) { this.kind = kind; }
        public void setCountry(String country) { this.country = country; }
        public void setUrl(String url) { this.url = url; }
        public void setAgent(String agent) { this.agent = agent; }
        public void setStatus(int status) { this.status = status; }
        public void setCents(long cents) { this.cents = cents; }
        public void setReferrer(String referrer) { this.referrer = referrer; }

        /** The part of the shop, which is `books` in `/shop/books/17`. */
        String section() {
            int start = url.indexOf('/', 1) + 1;
            return url.substring(start, url.indexOf('/', start));
        }

        /** A request that failed is not charged. */
        long chargedCents() {
            return status < 500 ? cents : 0;
        }
    }

    /** An output record. The digest is of its bytes, so the order of the fields is fixed. */
    @JsonPropertyOrder({"time", "id", "user", "kind", "section", "cents", "total"})
    public record Charge(String time, String id, long user, String kind, String section, long cents, long total) {}

    private static final ObjectMapper MAPPER = new ObjectMapper().registerModule(new BlackbirdModule());
    private static final ObjectReader READER = MAPPER.readerFor(Click.class);
    private static final ObjectWriter WRITER = MAPPER.writerFor(Charge.class);

    static Click parse(byte[] json) {
        try {
            return READER.readValue(json);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static byte[] toJson(Charge charge) {
        try {
            return WRITER.writeValueAsBytes(charge);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** A reading of the wall clock and of the process's processor time. */
    private record Moment(long nanos, long cpuNanos) {
        static Moment now() {
            var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
            return new Moment(System.nanoTime(), system.getProcessCpuTime());
        }
    }

    private static volatile Moment firstRecord;
    private static volatile Moment lastCommit;

    /** A job calls this for every record. */
    static void markRecord() {
        if (firstRecord == null) firstRecord = Moment.now();
    }

    /** A job calls this once all of its output is committed. */
    static void markLastCommit() {
        lastCommit = Moment.now();
    }

    interface Job {
        void run(String input, String output) throws Exception;
    }

    static Admin admin(String brokers) {
        return Admin.create(Map.of("bootstrap.servers", brokers));
    }

    /** Runs the job on the small topic to warm the JVM up, and then on the large one into `output`. */
    static void measure(String brokers, String output, Job job) throws Exception {
        runOnce("warm-up", brokers, WARM_UP_TOPIC, output + "-warm-up", job);
        runOnce("clicks", brokers, TOPIC, output, job);
    }

    private static void runOnce(String label, String brokers, String input, String output, Job job) throws Exception {
        try (Admin admin = admin(brokers)) {
            admin.createTopics(List.of(new NewTopic(output, PARTITIONS, (short) 1))).all().get();
        }
        firstRecord = null;
        job.run(input, output);
        System.out.printf("%s secs=%.3f cpu_secs=%.3f%n", label,
                (lastCommit.nanos - firstRecord.nanos) / 1e9, (lastCommit.cpuNanos - firstRecord.cpuNanos) / 1e9);
    }
}
