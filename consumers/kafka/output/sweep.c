#include "consumers/kafka/output/sweep.h"

#include "consumers/kafka/replay.h"
#include "runtime/log/log.h"

/* Keys are gathered up to this size, and then settled. A key that is in two such windows may get a
 * tombstone that it does not need, which does no harm. */
enum { WINDOW_BYTES = 8 << 20 };

/* One message of the topic. */
struct version {
    size_t start; /* of its key in `keys`; it also gives the order of the messages */
    size_t size;
    bool is_live;
    bool is_foreign; /* from another slot, which publishes another shard of the table */
};

struct sweep {
    struct producer *producer;
    const struct layout *layout;
    int32_t partition;
    struct buffer keys;
    struct buffer versions; /* an array of struct version */
    size_t foreign_keys;
    bool has_keyless_rows;
};

static int compare_keys(const struct version *a, const struct version *b, const char *keys) {
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp(keys + a->start, keys + b->start, a->size);
}

static int compare_versions(const void *left, const void *right, void *keys) {
    const struct version *a = left, *b = right;
    int order = compare_keys(a, b, keys);
    return order ? order : (a->start > b->start) - (a->start < b->start);
}

/* A tombstone goes where its key was found: the key may hash elsewhere since partitions were
 * added. */
static struct error *settle_window(struct sweep *sweep) {
    struct version *versions = (struct version *)sweep->versions.data;
    size_t count = sweep->versions.size / sizeof *versions;
    if (count)
        qsort_r(versions, count, sizeof *versions, compare_versions, sweep->keys.data);
    for (size_t i = 0; i < count; i++) {
        const struct version *version = &versions[i];
        if (!version->is_live ||
            (i + 1 < count && compare_keys(version, version + 1, sweep->keys.data) == 0))
            continue;
        sweep->foreign_keys += version->is_foreign;
        if (version->is_foreign)
            continue;
        struct outgoing tombstone = {
            .topic = sweep->layout->topic,
            .has_partition = true,
            .partition = sweep->partition,
            .key = {sweep->keys.data + version->start, version->size},
            .headers = {{HEADER_TABLE, buffer_slice(&sweep->layout->table_header)},
                        {HEADER_IDENTITIES, buffer_slice(&sweep->layout->identities_header)},
                        {HEADER_PREFIX, slice_of(sweep->layout->publisher->topic_prefix)},
                        {HEADER_TRUNCATE, slice_of(TRUNCATE_ROW)}},
        };
        TRY(producer_send(sweep->producer, &tombstone, NULL));
    }
    sweep->keys.size = sweep->versions.size = 0;
    return producer_flush(sweep->producer);
}

static struct error *add_version(void *data, const rd_kafka_message_t *message) {
    struct sweep *sweep = data;
    sweep->has_keyless_rows |= !message->key_len;
    if (!message->key_len || (message->payload && message_header(message, HEADER_TRUNCATE).size))
        return NULL;
    if (message->partition != sweep->partition ||
        sweep->keys.size + sweep->versions.size > WINDOW_BYTES)
        TRY(settle_window(sweep));
    sweep->partition = message->partition;
    struct slice slot = message_header(message, HEADER_SLOT);
    struct version version = {
        .start = sweep->keys.size,
        .size = message->key_len,
        .is_live = message->payload,
        .is_foreign = slot.size && !slice_equal(slot, sweep->layout->publisher->slot),
    };
    buffer_put(&sweep->keys, message->key, message->key_len);
    buffer_put(&sweep->versions, &version, sizeof version);
    return NULL;
}

struct error *sweep_topic(struct producer *producer, const struct entry *entry,
                          const struct layout *layout, struct wait_limit limit, bool *complete) {
    struct sweep sweep = {.producer = producer, .layout = layout};
    struct replay replay = {.entry = entry,
                            .topic = layout->topic,
                            .limit = limit,
                            .each = add_version,
                            .data = &sweep};
    struct error *error = replay_topic(&replay);
    if (!error)
        error = settle_window(&sweep);
    if (!error && sweep.foreign_keys)
        log_warn(entry->id, "%s keeps %zu keys that came through other slots", layout->topic,
                 sweep.foreign_keys);
    *complete = !replay.trimmed && !sweep.has_keyless_rows && !sweep.foreign_keys;
    buffer_free(&sweep.keys);
    buffer_free(&sweep.versions);
    return error_wrap(error, "cannot remove the keys of %s from the compacted topic %s",
                      layout->relation->name, layout->topic);
}
