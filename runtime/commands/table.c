#include "runtime/commands/table.h"

#include "runtime/json/tree.h"
#include "runtime/log/log.h"

void table_put_bytes(struct buffer *out, double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    buffer_printf(out, "%.*f %s", unit > 0, bytes, units[unit]);
}

void table_put_duration(struct buffer *out, double ms) {
    long long seconds = (long long)(ms < 1e15 ? ms / 1000 : 1e12);
    if (seconds < 1)
        buffer_printf(out, "%.0fms", ms);
    else if (seconds < 60)
        buffer_printf(out, "%llds", seconds);
    else if (seconds < 3600)
        buffer_printf(out, "%lldm %llds", seconds / 60, seconds % 60);
    else if (seconds < 86400)
        buffer_printf(out, "%lldh %lldm", seconds / 3600, seconds / 60 % 60);
    else
        buffer_printf(out, "%lldd %lldh", seconds / 86400, seconds / 3600 % 24);
}

static const cJSON *field_at(const cJSON *row, const char *path) {
    const char *dot = strchr(path, '.');
    if (!dot)
        return json_get(row, path);
    char *first = text_copy_n(path, (size_t)(dot - path));
    const cJSON *below = json_get(row, first);
    free(first);
    return field_at(below, dot + 1);
}

static void put_value(struct buffer *out, const cJSON *value, enum table_format format) {
    double number;
    bool is_number = json_as_double(value, &number);
    if (cJSON_IsString(value))
        log_put_printable(out, slice_of(value->valuestring));
    else if (cJSON_IsBool(value))
        buffer_put_text(out, cJSON_IsTrue(value) ? "yes" : "no");
    else if (is_number && format == TABLE_BYTES)
        table_put_bytes(out, number);
    else if (is_number && format == TABLE_MILLISECONDS)
        table_put_duration(out, number);
    else if (is_number)
        buffer_printf(out, "%.16g", number);
    else if (cJSON_IsArray(value))
        CONFIG_EACH (item, value) {
            put_value(out, item, format);
            buffer_put_text(out, item->next ? "," : "");
        }
}

/* In characters, which is near enough. */
static size_t width_since(const struct buffer *out, size_t start) {
    size_t width = 0;
    for (size_t i = start; i < out->size; i++)
        width += (out->data[i] & 0xc0) != 0x80;
    return width;
}

/* 0 if no row has a value. */
static size_t column_width(const struct table_column *column, const cJSON *rows) {
    size_t widest = 0;
    struct buffer cell = {0};
    CONFIG_EACH (row, rows) {
        buffer_clear(&cell);
        put_value(&cell, field_at(row, column->path), column->format);
        size_t width = width_since(&cell, 0);
        widest = width > widest ? width : widest;
    }
    buffer_free(&cell);
    return widest && widest < strlen(column->heading) ? strlen(column->heading) : widest;
}

/* The headings, for a NULL row. */
static void put_line(struct buffer *out, const struct table_column *columns, const size_t *widths,
                     const cJSON *row) {
    int padding = 0;
    for (size_t i = 0; columns[i].heading; i++) {
        if (!widths[i])
            continue;
        buffer_printf(out, "%*s", padding, "");
        size_t start = out->size;
        if (row)
            put_value(out, field_at(row, columns[i].path), columns[i].format);
        if (out->size == start)
            buffer_put_text(out, row ? "-" : columns[i].heading);
        padding = (int)(widths[i] - width_since(out, start)) + 2;
    }
    buffer_put_byte(out, '\n');
}

void table_write(struct buffer *out, const struct table_column *columns, const cJSON *rows) {
    if (!rows || !rows->child)
        return;
    size_t *widths = NULL;
    for (size_t i = 0; columns[i].heading; i++) {
        widths = memory_resize(widths, i + 1, sizeof *widths);
        widths[i] = column_width(&columns[i], rows);
    }
    put_line(out, columns, widths, NULL);
    CONFIG_EACH (row, rows) {
        put_line(out, columns, widths, row);
    }
    free(widths);
}
