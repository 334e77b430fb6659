#include "pipeline/sqlite/lineage.h"

#include "pipeline/sqlite/outbox.h"

void lineage_doubt(struct lineage *lineage, enum rows_effect rows, const char *reason) {
    if (rows <= lineage->rows)
        return;
    lineage->rows = rows;
    lineage->reason = reason;
}

static bool fills_old_rows(const struct field *field) {
    return field->is_generated ||
           (field->default_sql && sqlite3_stricmp(field->default_sql, "NULL") != 0);
}

/* Columns keep their order, and new ones come last. So one that is out of order was dropped and
 * added again, and all after it are new as well. */
size_t lineage_trace(struct lineage *lineage, const struct table *table, const char *name,
                     const cJSON *names) {
    const struct relation *relation = table->relation;
    lineage->origin = ORIGIN_TRACED;
    lineage->name = text_copy(name);
    lineage->columns = memory_alloc(relation->column_count * sizeof *lineage->columns);
    size_t kept = 0;
    uint32_t ordinal = 0;
    CONFIG_EACH (item, names) {
        ordinal++;
        if (kept < relation->column_count &&
            sqlite3_stricmp(item->valuestring, relation->columns[kept].name) == 0)
            lineage->columns[kept++] = ordinal;
    }
    for (size_t i = kept; i < relation->column_count; i++) {
        if (fills_old_rows(&table->fields[i]))
            lineage_doubt(lineage, ROWS_REWRITTEN, "a new column has a value in the old rows");
    }
    return kept;
}

static void put_string(struct buffer *out, const char *text) {
    buffer_put_text(out, text ? text : "");
    buffer_put_byte(out, 0);
}

void lineages_put_record(struct buffer *out, const struct catalog *catalog,
                         const struct lineage *lineages) {
    struct buffer payload = {0};
    struct buffer relation = {0};
    for (size_t i = 0; i < catalog->count; i++) {
        const struct table *table = catalog->tables[i];
        const struct lineage *lineage = &lineages[i];
        buffer_clear(&relation);
        relation_encode(table->relation, &relation);
        buffer_put_byte(&payload, table->had_rows);
        bytes_put_sized(&payload, buffer_slice(&relation));
        buffer_put_byte(&payload, lineage->origin);
        buffer_put_byte(&payload, lineage->rows);
        put_string(&payload, lineage->reason);
        put_string(&payload, lineage->name);
        for (size_t c = 0; c < table->relation->column_count; c++)
            bytes_put_varint(&payload, lineage->columns ? lineage->columns[c] : 0);
    }
    record_put(out, OUTBOX_CATALOG, buffer_slice(&payload));
    buffer_free(&relation);
    buffer_free(&payload);
}

void lineages_free(struct lineage *lineages, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(lineages[i].name);
        free(lineages[i].columns);
    }
    free(lineages);
}

static void read_lineage(struct bytes *in, struct lineage *lineage, size_t column_count) {
    lineage->origin = bytes_u8(in);
    lineage->rows = bytes_u8(in);
    lineage->reason = bytes_string(in);
    lineage->name = text_copy(bytes_string(in));
    lineage->columns = memory_alloc((column_count + 1) * sizeof *lineage->columns);
    for (size_t i = 0; i < column_count; i++)
        lineage->columns[i] = (uint32_t)bytes_varint(in);
    if (lineage->origin > ORIGIN_NEW || lineage->rows > ROWS_UNKNOWN)
        bytes_fail(in);
}

bool catalog_record_read(struct catalog_record *record, struct slice payload, bool has_lineages) {
    *record = (struct catalog_record){0};
    struct bytes in = bytes_of(payload);
    for (size_t i = 0; bytes_left(&in); i++) {
        bool had_rows = bytes_u8(&in);
        struct relation *relation = relation_decode(bytes_sized(&in));
        if (!relation)
            return false;
        relations_add(&record->tables, relation);
        record->had_rows = memory_resize(record->had_rows, i + 1, sizeof(bool));
        record->lineages = memory_resize(record->lineages, i + 1, sizeof(struct lineage));
        record->had_rows[i] = had_rows;
        record->lineages[i] = (struct lineage){0};
        if (has_lineages)
            read_lineage(&in, &record->lineages[i], relation->column_count);
        relation_release(relation);
    }
    return !in.failed;
}

void catalog_record_free(struct catalog_record *record) {
    lineages_free(record->lineages, record->tables.count);
    relations_free(&record->tables);
    free(record->had_rows);
}
