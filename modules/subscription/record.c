#include "modules/subscription/record.h"

#include "runtime/json/writer.h"

#define COLUMNS                                                                                    \
    "id, owner, kind, source, settings, error, snapshot_tables, skipped_rows, snapshot, state, "   \
    "placed, journal, sequence, part, floor, acked_sequence, acked_part, failures, rounds, "       \
    "attempts, created_at, updated_at, delivered_at"

enum { TEXT_COUNT = 8 };

/* In the order of the columns. */
static char **text_at(struct record *record, int index) {
    char **texts[TEXT_COUNT] = {&record->id,
                                &record->owner,
                                &record->kind,
                                &record->source,
                                &record->settings,
                                &record->error,
                                &record->snapshot_tables,
                                &record->skipped_rows};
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

bool record_list_add(char **list, const char *name) {
    struct buffer quoted = {0};
    json_text(&(struct json_writer){.out = &quoted}, name);
    char *old = *list;
    bool is_new = !old || !strstr(old, buffer_text(&quoted));
    if (is_new) {
        *list = text_format("[%s%s%s", buffer_text(&quoted), old ? "," : "]", old ? old + 1 : "");
        free(old);
    }
    buffer_free(&quoted);
    return is_new;
}

void records_free(struct records *records) {
    for (size_t i = 0; i < records->count; i++)
        record_free(&records->items[i]);
    free(records->items);
    *records = (struct records){0};
}

static struct error *read_record(sqlite3_stmt *row, void *data) {
    struct records *records = data;
    records->items = memory_resize(records->items, records->count + 1, sizeof *records->items);
    struct record *record = &records->items[records->count++];
    *record = (struct record){0};
    int column = 0;
    for (; column < TEXT_COUNT; column++)
        *text_at(record, column) = text_copy(store_text(row, column));
    record->snapshot = sqlite3_column_int(row, column++);
    record->state = sqlite3_column_int(row, column++);
    record->placed = sqlite3_column_int(row, column++);
    record->journal = sqlite3_column_int64(row, column++);
    uint64_t *counts[] = {&record->position.sequence,
                          &record->position.part,
                          &record->position.floor,
                          &record->acked.sequence,
                          &record->acked.part,
                          &record->failures,
                          &record->rounds,
                          &record->attempts};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        *counts[i] = sqlite3_column_int64(row, column++);
    record->created_us = sqlite3_column_int64(row, column++);
    record->updated_us = sqlite3_column_int64(row, column++);
    record->delivered_us = sqlite3_column_int64(row, column);
    if (record->state > SUBSCRIPTION_STALE || record->snapshot > SNAPSHOT_BACKFILL)
        return error_new(ERROR_INTERNAL, "the state store's record of %s is damaged", record->id);
    return NULL;
}

struct error *records_load(struct store *store, const char *id, const char *owner,
                           struct records *records) {
    if (id)
        return store_each(store, read_record, records,
                          "SELECT " COLUMNS " FROM subscriptions WHERE id = ?", "t", id);
    return store_each(store, read_record, records,
                      "SELECT " COLUMNS " FROM subscriptions WHERE owner = coalesce(?, owner) "
                      "ORDER BY created_at, id",
                      "t", owner);
}

struct error *record_store(struct store *store, const struct record *record) {
    return store_run(store,
                     "REPLACE INTO subscriptions (" COLUMNS ") "
                     "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                     "ttttttttiiiiiiiiiiiiiii", record->id, record->owner, record->kind,
                     record->source, record->settings, record->error, record->snapshot_tables,
                     record->skipped_rows, (int64_t)record->snapshot, (int64_t)record->state,
                     (int64_t)record->placed, (int64_t)record->journal, record->position.sequence,
                     record->position.part, record->position.floor, record->acked.sequence,
                     record->acked.part, record->failures, record->rounds, record->attempts,
                     record->created_us, record->updated_us, record->delivered_us);
}

struct error *record_remove(struct store *store, const char *id) {
    TRY(store_run(store, "DELETE FROM subscription_deliveries WHERE subscription = ?", "t", id));
    return store_run(store, "DELETE FROM subscriptions WHERE id = ?", "t", id);
}

struct error *records_guard(struct store *store, const char *source_id, uint64_t *consumed) {
    int64_t least = 0;
    TRY(store_each(store, store_read_integers, &least,
                   "SELECT coalesce(min(sequence - (part <> 0)), -1) FROM subscriptions "
                   "WHERE source = ? AND placed",
                   "t", source_id));
    if (least >= 0 && (uint64_t)least < *consumed)
        *consumed = (uint64_t)least;
    return NULL;
}
