#include "pipeline/sqlite/sums.h"

#include "runtime/base/clock.h"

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
    sums->revision++;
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
    sums->revision++;
    if (!table->is_known)
        blob_sums_forget(sums, relation);
}

static void remove_table(struct blob_sums *sums, struct table_sums *table) {
    free_table(table);
    map_remove(&sums->tables, table);
    sums->revision++;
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

void blob_sums_skip(struct blob_sums *sums, struct table_sums *table, size_t column) {
    sums->revision += table->sums[column] != 0;
    table->sums[column] = 0;
    table->is_skipped[column] = true;
}

/* `value` is as it is encoded, with its type and size. */
static uint64_t hash_value(struct blob_sums *sums, const struct relation *relation,
                           struct slice row, struct slice value) {
    EVP_DigestInit_ex2(sums->digest, sums->algorithm, NULL);
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice part = value_take(&in);
        if (relation->columns[i].key)
            EVP_DigestUpdate(sums->digest, part.data, part.size);
    }
    EVP_DigestUpdate(sums->digest, value.data, value.size);
    char hash[EVP_MAX_MD_SIZE];
    EVP_DigestFinal_ex(sums->digest, (unsigned char *)hash, NULL);
    in = bytes_of((struct slice){hash, sizeof(uint64_t)});
    return bytes_u64(&in);
}

/* Adds a row's hashes, times `sign`, to each of `count` lists of amounts. Returns whether the row
 * has any. */
static bool add_row(struct blob_sums *sums, struct table_sums *table, struct slice row, int sign,
                    uint64_t *const *amounts, size_t count) {
    const struct relation *relation = table->relation;
    bool has_blob = false;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        enum value_tag tag = value_tag_of(value);
        bool is_blob = tag == VALUE_BYTES ||
                       (tag == VALUE_TEXT && relation->columns[i].neutral.kind == KIND_BYTES);
        if (!is_blob || table->is_skipped[i])
            continue;
        uint64_t hash = hash_value(sums, relation, row, value) * (uint64_t)sign;
        for (size_t j = 0; j < count; j++)
            amounts[j][i] += hash;
        has_blob = true;
    }
    table->first.has_seen_blob |= has_blob;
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

/* A change without a rowid may be on either side of a walk, so the walk has to be abandoned. For a
 * walk of the whole table, this asks for triggers that report rowids. The walk of appended rows
 * only finds writes sooner, which is not worth new triggers, so it just waits for the next
 * epoch. */
static void abandon_for_rowids(struct blob_sums *sums, struct table_sums *table,
                               struct walk *walk) {
    uint64_t epoch = walk->epoch;
    walk_abandon(walk);
    if (walk == &table->walks[WALK_APPENDED]) {
        walk->epoch = epoch;
        return;
    }
    if (!sums->needing_rowids)
        sums->needing_rowids = cJSON_CreateObject();
    cJSON_AddTrueToObject(sums->needing_rowids, table->relation->table);
}

/* The note lists only the tables that have BLOBs, and those whose sums are not known:
 *
 *     "blob_sums": [{"table_id": 7, "columns": [{"id": 2, "sum": -81}]},
 *                   {"table_id": 9, "released": false}] */
static void write_table(const struct table_sums *table, struct json_writer *json) {
    json_open(json, '{');
    json_integer_field(json, "table_id", (int64_t)table->relation->table_id);
    if (table->is_known) {
        JSON_KEY(json, "columns");
        json_open(json, '[');
        for (size_t i = 0; i < table->relation->column_count; i++) {
            if (!table->sums[i])
                continue;
            json_open(json, '{');
            json_integer_field(json, "id", table->relation->columns[i].id);
            json_integer_field(json, "sum", (int64_t)table->sums[i]);
            json_close(json, '}');
        }
        json_close(json, ']');
    } else {
        json_boolean_field(json, "released", table->first.is_released);
    }
    json_close(json, '}');
}

/* Starts a new revision, in which only this table's sums differ. If the table still fits its part
 * of the note's text, this overwrites that part, so that the rest need not be printed again. */
static void revise_table(struct blob_sums *sums, const struct table_sums *table) {
    bool was_current = sums->text_revision == sums->revision;
    sums->revision++;
    if (!was_current)
        return;
    struct buffer entry = {0};
    write_table(table, &(struct json_writer){.out = &entry});
    if (entry.size <= table->text_size) {
        memset(sums->text.data + table->text_at, ' ', table->text_size);
        memcpy(sums->text.data + table->text_at, entry.data, entry.size);
        sums->text_revision = sums->revision;
    }
    buffer_free(&entry);
}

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
    if (!add_row(sums, table, row->values, sign, amounts, count))
        return;
    revise_table(sums, table);
    for (size_t i = 0; i < WALK_COUNT; i++)
        if (is_lost[i])
            abandon_for_rowids(sums, table, &table->walks[i]);
}

void walk_begin(struct walk *walk, const struct table_sums *table, bool at_end) {
    walk_abandon(walk);
    walk->ahead = new_amounts(table->relation);
    walk->later = new_amounts(table->relation);
    walk->to = (struct rowid_bound){.has_rowid = at_end, .rowid = INT64_MAX};
    if (!at_end)
        memcpy(walk->ahead, table->sums, table->relation->column_count * sizeof *table->sums);
}

void walk_take(struct blob_sums *sums, struct table_sums *table, struct walk *walk,
               struct slice values) {
    add_row(sums, table, values, -1, &walk->ahead, 1);
}

const char *walk_backfill_reason(const struct walk *walk, const struct table_sums *table) {
    if (table->is_known)
        return has_any(table, walk->ahead) ? BLOB_WAS_WRITTEN : NULL;
    return table->first.is_released && table->first.has_seen_blob ? BLOBS_WERE_UNCHECKED : NULL;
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
    sums->revision += differs || !table->is_known;
    table->is_known = true;
}

/* Spaces follow each table, so that revise_table has room for sums with a few more digits. */
static void print_tables(struct blob_sums *sums) {
    struct buffer *text = &sums->text;
    buffer_clear(text);
    buffer_put_byte(text, '[');
    MAP_EACH (struct table_sums, table, &sums->tables) {
        table->text_size = 0;
        if (table->is_known && !table_sums_has_blobs(table))
            continue;
        buffer_put_text(text, text->size > 1 ? "," : "");
        table->text_at = text->size;
        write_table(table, &(struct json_writer){.out = text});
        buffer_put_text(text, "    ");
        table->text_size = text->size - table->text_at;
    }
    buffer_put_byte(text, ']');
    sums->text_revision = sums->revision;
}

void blob_sums_write(struct blob_sums *sums, struct json_writer *record) {
    if (sums->text_revision != sums->revision)
        print_tables(sums);
    JSON_KEY(record, "blob_sums");
    json_raw(record, buffer_slice(&sums->text));
}

static void read_table(struct table_sums *table, const cJSON *item) {
    const cJSON *columns = json_get(item, "columns"), *column;
    table->is_known = columns != NULL;
    table->first.is_released = json_get_flag(item, "released");
    cJSON_ArrayForEach(column, columns) {
        for (size_t i = 0; i < table->relation->column_count; i++)
            if (table->relation->columns[i].id == json_get_integer(column, "id") &&
                !table->is_skipped[i])
                table->sums[i] = (uint64_t)json_get_integer(column, "sum");
    }
}

struct error *blob_sums_open(struct blob_sums *sums, const struct journal_writer *journal,
                             const cJSON *record, struct pending_tables *pending) {
    *sums = (struct blob_sums){.revision = 1,
                               .pending = pending,
                               .algorithm = EVP_MD_fetch(NULL, "SHA256", NULL),
                               .digest = EVP_MD_CTX_new()};
    if (!sums->algorithm || !sums->digest)
        return error_new(ERROR_UNAVAILABLE, "OpenSSL does not provide SHA-256");
    const cJSON *list = json_get(record, "blob_sums"), *item;
    const struct relations *relations = journal_relations(journal);
    for (size_t i = 0; i < relations->count; i++)
        blob_sums_define(sums, relations->items[i], list != NULL);
    cJSON_ArrayForEach(item, list) {
        struct table_sums *table =
            map_find_number(&sums->tables, (uint64_t)json_get_integer(item, "table_id"));
        if (table)
            read_table(table, item);
    }
    blob_sums_publish(sums);
    return NULL;
}

void blob_sums_close(struct blob_sums *sums) {
    if (sums->pending)
        pending_tables_stall(sums->pending);
    MAP_EACH (struct table_sums, table, &sums->tables)
        free_table(table);
    map_clear(&sums->tables);
    buffer_free(&sums->text);
    cJSON_Delete(sums->needing_rowids);
    EVP_MD_CTX_free(sums->digest);
    EVP_MD_free(sums->algorithm);
}
