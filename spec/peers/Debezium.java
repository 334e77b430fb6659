import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Runs Debezium's embedded engine into Kafka, as JSON. Reads its properties from stdin; those that
 * begin with "producer." go to the Kafka producer. Prints "polling" once it polls for changes.
 */
public final class Debezium {
    public static void main(String[] args) throws Exception {
        Properties properties = readProperties();
        KafkaProducer<byte[], byte[]> producer = createProducer(properties);
        Class<JsonByteArray> json = JsonByteArray.class;
        run(DebeziumEngine.create(json, json, json), properties, (events, committer) -> {
            send(producer, events);
            for (ChangeEvent<byte[], byte[]> event : events) {
                committer.markProcessed(event);
            }
            committer.markBatchFinished();
        });
    }

    static Properties readProperties() throws Exception {
        Properties properties = new Properties();
        properties.load(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        return properties;
    }

    static <R> void run(DebeziumEngine.Builder<R> builder, Properties properties,
                        DebeziumEngine.ChangeConsumer<R> consumer) {
        builder.using(properties).notifying(consumer).using(new DebeziumEngine.ConnectorCallback() {
            @Override
            public void pollingStarted() {
                System.out.println("polling");
            }
        }).using((success, message, error) -> {
            System.err.println(message);
            if (error != null) {
                error.printStackTrace();
            }
            Runtime.getRuntime().halt(success ? 0 : 1);
        }).build().run();
    }

    private static KafkaProducer<byte[], byte[]> createProducer(Properties all) {
        Properties own = new Properties();
        for (String name : all.stringPropertyNames()) {
            if (name.startsWith("producer.")) {
                own.put(name.substring("producer.".length()), all.get(name));
            }
        }
        return new KafkaProducer<>(own, new ByteArraySerializer(), new ByteArraySerializer());
    }

    /** Returns once the broker has acknowledged every event. */
    private static void send(KafkaProducer<byte[], byte[]> producer,
                             List<ChangeEvent<byte[], byte[]>> events) throws InterruptedException {
        List<Future<RecordMetadata>> receipts = new ArrayList<>();
        for (ChangeEvent<byte[], byte[]> event : events) {
            var record = new ProducerRecord<>(event.destination(), event.key(), event.value());
            event.<byte[]>headers().forEach(h -> record.headers().add(h.getKey(), h.getValue()));
            receipts.add(producer.send(record));
        }
        producer.flush();
        try {
            for (Future<RecordMetadata> receipt : receipts) {
                receipt.get();
            }
        } catch (ExecutionException failure) {
            throw new IllegalStateException(failure);
        }
    }
}
