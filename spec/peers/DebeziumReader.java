import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;

/**
 * Reads "reader.count" rows from Debezium's embedded engine as Connect records, its cheapest form,
 * and reports as spec/bench/measure.lua describes. Its time runs from when Debezium built the
 * first event, which leaves out the start of the JVM and of the engine.
 */
public final class DebeziumReader {
    private final long wanted;
    private final StringBuilder latencies;
    private long count;
    private long checksum;
    private long started;

    private DebeziumReader(Properties properties) {
        wanted = Long.parseLong(properties.getProperty("reader.count"));
        latencies = properties.containsKey("reader.latency") ? new StringBuilder() : null;
    }

    public static void main(String[] args) throws Exception {
        Properties properties = Debezium.readProperties();
        DebeziumReader reader = new DebeziumReader(properties);
        var builder = DebeziumEngine.create(ChangeEventFormat.of(Connect.class));
        Debezium.run(builder, properties, (events, committer) -> {
            events.forEach(event -> reader.read((Struct) event.record().value()));
            if (!events.isEmpty()) {
                committer.markProcessed(events.get(events.size() - 1));
            }
            committer.markBatchFinished();
        });
    }

    private static long nowMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    private void read(Struct change) {
        Struct after = change.getStruct("after");
        long id = (after != null ? after : change.getStruct("before")).getInt64("id");
        if (id == 0) {
            return;
        }
        if (count++ == 0) {
            started = change.getInt64("ts_us");
        }
        checksum += id + (after != null ? after.getString("note").length() : 0);
        if (latencies != null) {
            latencies.append("latency ").append(nowMicros() - id).append('\n');
        }
        if (count == wanted) {
            System.out.print(latencies != null ? latencies : "");
            System.out.println("done " + count + " " + checksum + " " + (nowMicros() - started));
        }
    }
}
