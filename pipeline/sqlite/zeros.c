#include "pipeline/sqlite/zeros.h"

#include "data/value/value.h"

/* False if the table has no key. */
static bool take_key(struct buffer *key, const struct relation *table, struct slice row) {
    struct bytes in = bytes_of(row);
    buffer_clear(key);
    for (size_t i = 0; i < table->column_count; i++) {
        struct slice value = value_take(&in);
        if (table->columns[i].key)
            buffer_put(key, value.data, value.size);
    }
    return key->size > 0;
}

void zeroed_rows_remove(struct zeroed_rows *rows, size_t index) {
    buffer_free(&rows->items[index].key);
    memmove(&rows->items[index], &rows->items[index + 1],
            (--rows->count - index) * sizeof *rows->items);
}

void zeroed_rows_forget(struct zeroed_rows *rows, const struct relation *table, struct slice row) {
    if (!rows->count || !take_key(&rows->key, table, row))
        return;
    for (size_t i = rows->count; i--;) {
        if (rows->items[i].table_id == table->table_id &&
            slice_equal(buffer_slice(&rows->items[i].key), buffer_slice(&rows->key)))
            zeroed_rows_remove(rows, i);
    }
}

static struct buffer *append(struct zeroed_rows *rows, uint64_t table_id, uint32_t column_id) {
    if (rows->count == MOST_ZEROED_ROWS)
        zeroed_rows_remove(rows, 0);
    rows->items[rows->count] = (struct zeroed_row){.table_id = table_id, .column_id = column_id};
    return &rows->items[rows->count++].key;
}

void zeroed_rows_add(struct zeroed_rows *rows, const struct relation *table, struct slice row,
                     const struct column *column) {
    if (table->table_id && take_key(&rows->key, table, row))
        buffer_put(append(rows, table->table_id, column->id), rows->key.data, rows->key.size);
}

void zeroed_rows_write(const struct zeroed_rows *rows, struct json_writer *json) {
    json_open(json, '[');
    for (const struct zeroed_row *row = rows->items; row < rows->items + rows->count; row++) {
        json_open(json, '{');
        json_integer_field(json, "table_id", (int64_t)row->table_id);
        json_integer_field(json, "column_id", row->column_id);
        JSON_KEY(json, "key");
        json_base64(json, buffer_slice(&row->key));
        json_close(json, '}');
    }
    json_close(json, ']');
}

void zeroed_rows_read(struct zeroed_rows *rows, const cJSON *list) {
    for (const cJSON *row = list ? list->child : NULL; row; row = row->next) {
        const char *key = json_get_text(row, "key");
        if (key)
            buffer_put_unbase64(append(rows, (uint64_t)json_get_integer(row, "table_id"),
                                       (uint32_t)json_get_integer(row, "column_id")),
                                slice_of(key));
    }
}

void zeroed_rows_free(struct zeroed_rows *rows) {
    while (rows->count)
        zeroed_rows_remove(rows, rows->count - 1);
    buffer_free(&rows->key);
}
