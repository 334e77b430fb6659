#include "consumers/subscription/record.h"

#include "consumers/subscription/roster.h"
#include "runtime/json/writer.h"

#define COLUMNS                                                                                    \
    "id, owner, kind, source, settings, error, snapshot_tables, skipped_rows, skipped_events, "    \
    "snapshot, state, placed, lists_tables, journal, epoch, sequence, part, floor, "               \
    "acked_sequence, "                                                                             \
    "acked_part, schema_sequence, failures, rounds, attempts, created_at, updated_at, "            \
    "delivered_at"
#define VALUES                                                                                     \
    "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, "  \
    "?21, ?22, ?23, ?24, ?25, ?26, ?27"
#define IS_INTACT "checksum IS NOT DISTINCT FROM checksum(" COLUMNS ")"
#define SELECT_RECORDS "SELECT " COLUMNS ", " IS_INTACT " FROM subscriptions "

enum { TEXT_COUNT = 9 };

/* In the order of the columns. */
static char **text_at(struct record *record, int index) {
    char **texts[TEXT_COUNT] = {&record->id,
                                &record->owner,
                                &record->kind,
                                &record->source,
                                &record->settings,
                                &record->error,
                                &record->snapshot_tables,
                                &record->skipped_rows,
                                &record->skipped_events};
    return texts[index];
}

struct record record_copy(const struct record *record) {
    struct record copy = *record;
    for (int i = 0; i < TEXT_COUNT; i++)
        *text_at(&copy, i) = text_copy(*text_at(&copy, i));
    return copy;
}

void record_free(struct record *record) {
    for (int i = 0; i < TEXT_COUNT; i++)
        free(*text_at(record, i));
    *record = (struct record){0};
}

void record_list_add(char **list, const char *name) {
    struct buffer quoted = {0};
    json_text(&(struct json_writer){.out = &quoted}, name);
    char *old = *list;
    *list = text_format("[%s%s%s", buffer_text(&quoted), old ? "," : "]", old ? old + 1 : "");
    free(old);
    buffer_free(&quoted);
}

void records_free(struct records *records) {
    for (size_t i = 0; i < records->count; i++)
        record_free(&records->items[i]);
    free(records->items);
    *records = (struct records){0};
}

/* A record that fails its checksum cannot be trusted, so every field that affects delivery is
 * reset. */
static void reset_damaged(struct record *record) {
    struct record kept = {
        .id = text_copy(record->id ? record->id : ""),
        .owner = text_copy(record->owner ? record->owner : ""),
        .kind = text_copy(record->kind),
        .source = text_copy(record->source),
        .settings = text_copy(record->settings),
        .error = text_copy(RECORD_DAMAGED),
        .state = SUBSCRIPTION_STALE,
        .is_damaged = true,
        .attempts = record->attempts,
        .created_us = record->created_us,
    };
    record_free(record);
    *record = kept;
}

static struct record *append(struct records *records) {
    records->items = memory_resize(records->items, records->count + 1, sizeof *records->items);
    struct record *record = &records->items[records->count++];
    *record = (struct record){0};
    return record;
}

static struct error *read_record(const struct store_row *row, void *data) {
    struct record *record = append(data);
    int column = 0;
    for (; column < TEXT_COUNT; column++)
        *text_at(record, column) = text_copy(row_text(row, column));
    record->snapshot = (enum snapshot_need)row_integer(row, column++);
    record->state = (enum subscription_state)row_integer(row, column++);
    record->has_checkpoint = row_integer(row, column++);
    record->lists_tables = row_integer(row, column++);
    record->journal = row_integer(row, column++);
    uint64_t *counts[] = {&record->epoch,           &record->checkpoint.sequence,
                          &record->checkpoint.part, &record->checkpoint.cutoff,
                          &record->acked.sequence,  &record->acked.part,
                          &record->schema_sequence, &record->failures,
                          &record->rounds,          &record->attempts};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        *counts[i] = row_integer(row, column++);
    record->created_us = row_integer(row, column++);
    record->updated_us = row_integer(row, column++);
    record->delivered_us = row_integer(row, column++);
    if (!row_integer(row, column))
        reset_damaged(record);
    return NULL;
}

static void add_if_missing(void *data, const char *id) {
    struct records *records = data;
    for (size_t i = 0; i < records->count; i++)
        if (strcmp(records->items[i].id, id) == 0)
            return;
    *append(records) = (struct record){
        .id = text_copy(id),
        .owner = text_copy(id),
        .kind = text_copy("unknown"),
        .error = text_copy(RECORD_MISSING),
        .state = SUBSCRIPTION_STALE,
        .is_missing = true,
    };
}

struct error *records_load(struct store *store, const char *id, const char *owner,
                           struct records *records) {
    if (id)
        TRY(store_each(store, read_record, records, SELECT_RECORDS "WHERE id = ?", "t", id));
    else
        TRY(store_each(store, read_record, records,
                       SELECT_RECORDS "WHERE owner = coalesce(?, owner) ORDER BY created_at, id",
                       "t", owner));
    if (id && roster_has(id))
        add_if_missing(records, id);
    else if (!id && !owner)
        roster_each(add_if_missing, records);
    return NULL;
}

/* An upsert leaves the row where it is, so that checkpoints which move together share pages. */
struct error *record_store(struct store *store, const struct record *record) {
    return store_run(store,
                     "INSERT INTO subscriptions (" COLUMNS ", checksum) "
                     "VALUES (" VALUES ", checksum(" VALUES ")) ON CONFLICT (id) DO UPDATE "
                     "SET (" COLUMNS ", checksum) = (" VALUES ", excluded.checksum)",
                     "tttttttttiiiiiiiiiiiiiiiiii", record->id, record->owner, record->kind,
                     record->source, record->settings, record->error, record->snapshot_tables,
                     record->skipped_rows, record->skipped_events, (int64_t)record->snapshot,
                     (int64_t)record->state, (int64_t)record->has_checkpoint,
                     (int64_t)record->lists_tables, (int64_t)record->journal, record->epoch,
                     record->checkpoint.sequence, record->checkpoint.part,
                     record->checkpoint.cutoff, record->acked.sequence, record->acked.part,
                     record->schema_sequence, record->failures, record->rounds, record->attempts,
                     record->created_us, record->updated_us, record->delivered_us);
}

struct error *record_remove(struct store *store, const char *id) {
    TRY(roster_remove(id));
    TRY(store_run(store, "DELETE FROM subscription_deliveries WHERE subscription = ?", "t", id));
    TRY(store_run(store, "DELETE FROM subscription_tables WHERE subscription = ?", "t", id));
    TRY(store_run(store, "DELETE FROM subscription_letters WHERE subscription = ?", "t", id));
    return store_run(store, "DELETE FROM subscriptions WHERE id = ?", "t", id);
}

struct listing {
    checkpoint_fn *each;
    void *data;
};

static struct error *list_checkpoint(const struct store_row *row, void *data) {
    const struct listing *listing = data;
    listing->each(listing->data, row_text(row, 0), (uint64_t)row_integer(row, 1));
    return NULL;
}

/* The true position of a damaged checkpoint is unknown, so it makes retention keep every event. */
struct error *records_checkpoints(struct store *store, const char *source_id, checkpoint_fn *each,
                                  void *data) {
    return store_each(store, list_checkpoint, &(struct listing){each, data},
                      "SELECT id, CASE WHEN NOT (" IS_INTACT ") THEN 0 WHEN part = 0 THEN sequence "
                      "ELSE sequence - 1 END FROM subscriptions "
                      "WHERE source = ? AND placed <> 0 ORDER BY id",
                      "t", source_id);
}
