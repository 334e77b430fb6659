#include "pipeline/sqlite/sums.h"

#include <xxhash.h>

#include "pipeline/journal/fingerprints.h"
#include "runtime/base/clock.h"

/* A fingerprint is one of these bytes. After SUMS_KNOWN, each column with a sum has its id as a
 * varint, and the sum in 8 bytes. A table whose first sums are awaited has no fingerprint. */
enum { SUMS_KNOWN = 1, SUMS_RELEASED = 2 };

static void mark_unstored(struct blob_sums *sums, struct table_sums *table) {
    if (list_empty(&table->link))
        list_append(&sums->unstored, &table->link);
}

bool table_sums_is_awaited(const struct table_sums *table) {
    return !table->is_known && !table->first.is_released;
}

void blob_sums_publish(struct blob_sums *sums) {
    struct map names = {0};
    MAP_EACH (struct table_sums, table, &sums->tables) {
        if (table->is_known)
            table->first = (struct first_reading){0};
        if (table_sums_is_awaited(table))
            map_put(&names, slice_of(table->relation->table), 0);
    }
    pending_tables_replace(sums->pending, names);
}

static struct table_sums *find(const struct blob_sums *sums, const struct relation *relation) {
    return sums ? map_find_number(&sums->tables, relation->table_id) : NULL;
}

void walk_abandon(struct walk *walk) {
    free(walk->ahead);
    free(walk->later);
    *walk = (struct walk){.read_us = clock_monotonic_us()};
}

static void abandon_walks(struct table_sums *table) {
    for (size_t i = 0; i < WALK_COUNT; i++)
        walk_abandon(&table->walks[i]);
}

static void free_table(struct table_sums *table) {
    abandon_walks(table);
    list_remove(&table->link);
    relation_release(table->relation);
    free(table->sums);
    free(table->is_skipped);
}

static uint64_t *new_amounts(const struct relation *relation) {
    return memory_alloc(relation->column_count * sizeof(uint64_t));
}

static bool has_any(const struct table_sums *table, const uint64_t *amounts) {
    for (size_t i = 0; i < table->relation->column_count; i++)
        if (amounts[i])
            return true;
    return false;
}

bool table_sums_has_blobs(const struct table_sums *table) {
    return has_any(table, table->sums);
}

void blob_sums_forget(struct blob_sums *sums, const struct relation *relation) {
    struct table_sums *table = find(sums, relation);
    if (!table)
        return;
    abandon_walks(table);
    table->is_known = false;
    if (table_sums_is_awaited(table))
        pending_tables_add(sums->pending, relation->table);
    mark_unstored(sums, table);
    sums->needs_audit = true;
}

/* SQLite refuses an incremental write to a column of the primary key. A table from a journal of
 * 0.1.0 has no id until the first catalog defines it again. */
void blob_sums_define(struct blob_sums *sums, struct relation *relation, bool is_empty) {
    if (!sums || !relation->table_id)
        return;
    struct table_sums *table = map_put_number(&sums->tables, relation->table_id, sizeof *table);
    if (table->relation == relation && !is_empty)
        return;
    struct table_sums next = {.relation = relation_retain(relation),
                              .is_known = table->is_known || is_empty,
                              .first = table->first,
                              .sums = new_amounts(relation),
                              .is_skipped = memory_alloc(relation->column_count * sizeof(bool))};
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        next.is_skipped[i] = column->key || column->masked;
        if (next.is_skipped[i] || is_empty || !table->relation)
            continue;
        const struct column *was = relation_twin(table->relation, column);
        next.sums[i] = was ? table->sums[was - table->relation->columns] : 0;
        next.is_known &= !was || !was->masked;
    }
    free_table(table);
    *table = next;
    mark_unstored(sums, table);
    sums->needs_audit = true;
    if (!table->is_known)
        blob_sums_forget(sums, relation);
}

static void remove_table(struct blob_sums *sums, struct table_sums *table) {
    journal_set_fingerprint(sums->journal, table->relation->table_id, (struct slice){0});
    free_table(table);
    map_remove(&sums->tables, table);
    sums->needs_audit = true;
}

void blob_sums_drop(struct blob_sums *sums, const struct relation *relation) {
    struct table_sums *table = find(sums, relation);
    if (table)
        remove_table(sums, table);
}

/* Readers wait for a name. So the attempts go on being counted, or else a table that is made again
 * and again would keep them waiting for ever. */
void blob_sums_replace(struct blob_sums *sums, uint64_t replaced_id,
                       const struct relation *relation) {
    struct table_sums *table = find(sums, relation);
    struct table_sums *replaced = table ? map_find_number(&sums->tables, replaced_id) : NULL;
    if (!replaced)
        return;
    table->first = replaced->first;
    remove_table(sums, replaced);
}

void blob_sums_release(struct blob_sums *sums, struct table_sums *table) {
    table->first.is_released = true;
    mark_unstored(sums, table);
}

void blob_sums_skip(struct blob_sums *sums, struct table_sums *table, size_t column) {
    if (table->sums[column])
        mark_unstored(sums, table);
    table->sums[column] = 0;
    table->is_skipped[column] = true;
}

static uint64_t hash_key(const struct relation *relation, struct slice row) {
    uint64_t hash = 0;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        if (relation->columns[i].key)
            hash = XXH3_64bits_withSeed(value.data, value.size, hash);
    }
    return hash;
}

/* Adds a row's hashes, times `sign`, to each of `count` lists of amounts. Returns whether the row
 * has any. A value is hashed as it is encoded, with its type and size. */
static bool add_row(const struct table_sums *table, struct slice row, int sign,
                    uint64_t *const *amounts, size_t count) {
    uint64_t key = hash_key(table->relation, row);
    bool has_blob = false;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < table->relation->column_count; i++) {
        struct slice value = value_take(&in);
        enum value_tag tag = value_tag_of(value);
        if ((tag != VALUE_BYTES && tag != VALUE_TEXT) || table->is_skipped[i])
            continue;
        uint64_t hash = XXH3_64bits_withSeed(value.data, value.size, key) * (uint64_t)sign;
        for (size_t j = 0; j < count; j++)
            amounts[j][i] += hash;
        has_blob = true;
    }
    return has_blob;
}

static struct value rowid_of(const struct table_sums *table, const struct row_image *row) {
    if (!table->key_is_rowid)
        return row->rowid;
    const struct column *key = relation_key(table->relation, 1);
    struct bytes in = bytes_of(row_column(row->values, (size_t)(key - table->relation->columns)));
    return value_read(&in);
}

/* Where the walk stood when the change `seq` was made. If the last range was read after that
 * change, the walk was still at the start of the range. */
static struct rowid_bound bound_at(const struct walk *walk, int64_t seq) {
    return seq < walk->end ? walk->from : walk->to;
}

/* Whether the change `seq` affects a walk. A walk of the whole table never goes on after its end,
 * so changes that were made after that do not. */
static bool is_affected(const struct table_sums *table, const struct walk *walk, int64_t seq) {
    return walk->ahead &&
           (walk == &table->walks[WALK_APPENDED] || walk->is_under_way || seq < walk->end);
}

/* The triggers of 0.1.0 report no rowid, and neither do those of a table that fills the outbox's
 * row. Such a change may be on either side of a walk, so the walk has to begin again. */
void blob_sums_follow(struct blob_sums *sums, const struct relation *relation, int64_t seq,
                      int sign, const struct row_image *row) {
    struct table_sums *table = find(sums, relation);
    if (!table)
        return;
    uint64_t *amounts[1 + WALK_COUNT] = {table->sums};
    size_t count = 1;
    bool is_lost[WALK_COUNT] = {0};
    for (size_t i = 0; i < WALK_COUNT; i++) {
        const struct walk *walk = &table->walks[i];
        if (!is_affected(table, walk, seq))
            continue;
        struct rowid_bound place = bound_at(walk, seq);
        struct value rowid = rowid_of(table, row);
        is_lost[i] = place.has_rowid && rowid.tag != VALUE_INTEGER;
        if (!place.has_rowid || rowid.integer > place.rowid)
            amounts[count++] = walk->has_ended && seq >= walk->end ? walk->later : walk->ahead;
    }
    if (!add_row(table, row->values, sign, amounts, count))
        return;
    mark_unstored(sums, table);
    for (size_t i = 0; i < WALK_COUNT; i++) {
        if (is_lost[i])
            walk_abandon(&table->walks[i]);
        sums->needs_audit |= is_lost[i];
    }
}

void walk_begin(struct walk *walk, const struct table_sums *table, bool at_end) {
    walk_abandon(walk);
    walk->ahead = new_amounts(table->relation);
    walk->later = new_amounts(table->relation);
    walk->to = (struct rowid_bound){.has_rowid = at_end, .rowid = INT64_MAX};
    if (!at_end)
        memcpy(walk->ahead, table->sums, table->relation->column_count * sizeof *table->sums);
}

void walk_take(struct walk *walk, const struct table_sums *table, struct slice values) {
    add_row(table, values, -1, &walk->ahead, 1);
}

const char *walk_backfill_reason(const struct walk *walk, const struct table_sums *table) {
    if (table->is_known)
        return has_any(table, walk->ahead) ? BLOB_WAS_WRITTEN : NULL;
    return table->first.is_released ? BLOBS_WERE_UNCHECKED : NULL;
}

/* If the sums are corrected, the table's other walk cannot tell whether it has already passed the
 * row that differed. It is therefore abandoned. */
void walk_settle(struct blob_sums *sums, struct table_sums *table, struct walk *walk) {
    bool differs = has_any(table, walk->ahead);
    for (size_t i = 0; i < table->relation->column_count; i++) {
        table->sums[i] -= walk->ahead[i];
        walk->ahead[i] = walk->later[i];
        walk->later[i] = 0;
    }
    walk->has_ended = false;
    for (struct walk *other = table->walks; other < table->walks + WALK_COUNT; other++)
        if (differs && other != walk)
            walk_abandon(other);
    if (differs || !table->is_known)
        mark_unstored(sums, table);
    table->is_known = true;
}

static void write_fingerprint(const struct table_sums *table, struct buffer *out) {
    if (table_sums_is_awaited(table))
        return;
    buffer_put_byte(out, table->is_known ? SUMS_KNOWN : SUMS_RELEASED);
    for (size_t i = 0; table->is_known && i < table->relation->column_count; i++) {
        if (!table->sums[i])
            continue;
        bytes_put_varint(out, (uint64_t)table->relation->columns[i].id);
        bytes_put_fixed(out, table->sums[i], sizeof table->sums[i]);
    }
}

void blob_sums_store(struct blob_sums *sums) {
    for (struct list *link; sums && (link = list_pop(&sums->unstored));) {
        const struct table_sums *table = CONTAINER_OF(link, struct table_sums, link);
        buffer_clear(&sums->fingerprint);
        write_fingerprint(table, &sums->fingerprint);
        journal_set_fingerprint(sums->journal, table->relation->table_id,
                                buffer_slice(&sums->fingerprint));
    }
}

static struct error *delete_fingerprint(void *data, uint64_t table_id, struct slice fingerprint) {
    (void)fingerprint;
    const struct blob_sums *sums = data;
    journal_set_fingerprint(sums->journal, table_id, (struct slice){0});
    return NULL;
}

static struct error *read_fingerprint(void *data, uint64_t table_id, struct slice fingerprint) {
    const struct blob_sums *sums = data;
    struct table_sums *table = map_find_number(&sums->tables, table_id);
    if (!table)
        return delete_fingerprint(data, table_id, fingerprint);
    struct bytes in = bytes_of(fingerprint);
    uint8_t state = bytes_u8(&in);
    table->is_known = state == SUMS_KNOWN;
    table->first.is_released = state == SUMS_RELEASED;
    while (bytes_left(&in) && !in.failed) {
        uint64_t id = bytes_varint(&in), sum = bytes_u64(&in);
        for (size_t i = 0; i < table->relation->column_count; i++)
            if ((uint64_t)table->relation->columns[i].id == id && !table->is_skipped[i])
                table->sums[i] = sum;
    }
    return NULL;
}

struct error *blob_sums_open(struct blob_sums *sums, struct journal_writer *journal,
                             bool are_stored, struct pending_tables *pending) {
    *sums = (struct blob_sums){.journal = journal, .pending = pending};
    const struct relations *relations = journal_relations(journal);
    for (size_t i = 0; i < relations->count; i++)
        blob_sums_define(sums, relations->items[i], false);
    MAP_EACH (struct table_sums, table, &sums->tables)
        list_remove(&table->link);
    TRY(journal_each_fingerprint(journal, are_stored ? read_fingerprint : delete_fingerprint,
                                 sums));
    blob_sums_publish(sums);
    return NULL;
}

void blob_sums_close(struct blob_sums *sums) {
    if (sums->pending)
        pending_tables_stall(sums->pending);
    MAP_EACH (struct table_sums, table, &sums->tables)
        free_table(table);
    map_clear(&sums->tables);
    buffer_free(&sums->fingerprint);
}
