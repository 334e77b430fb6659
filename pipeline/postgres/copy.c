#include "pipeline/postgres/copy.h"

#include "data/postgres/decode.h"

void pg_put_from(struct buffer *sql, const struct relation *relation, bool partitioned) {
    buffer_put_text(sql, partitioned ? " FROM " : " FROM ONLY ");
    pg_put_table_name(sql, relation);
}

void pg_put_columns(struct buffer *sql, const struct relation *relation) {
    for (size_t i = 0; i < relation->column_count; i++) {
        buffer_put_text(sql, i ? ", " : "");
        pg_put_identifier(sql, relation->columns[i].name);
    }
}

void pg_put_select(struct buffer *sql, const struct relation *relation, bool partitioned) {
    buffer_put_text(sql, "SELECT ");
    pg_put_columns(sql, relation);
    pg_put_from(sql, relation, partitioned);
}

struct error *pg_copy_next(struct pg_copy *copy) {
    PQfreemem(copy->line);
    int size;
    while ((size = PQgetCopyData(copy->connection->raw, &copy->line, 1)) == 0)
        TRY(pg_receive(copy->connection));
    copy->size = size > 0 ? (size_t)size : 0;
    copy->has_bloated |= copy->size >= PG_BLOATING_BYTES;
    return size < -1 ? pg_error(copy->connection, NULL) : NULL;
}

/* A huge field is unescaped where it stands. */
static struct slice unescape(struct pg_copy *copy, struct slice field) {
    static const char letters[] = "bfnrtv", bytes[] = "\b\f\n\r\t\v";
    buffer_clear(&copy->unescaped);
    char *start = field.size >= HUGE_BYTES ? (char *)field.data
                                           : buffer_reserve(&copy->unescaped, field.size);
    char *out = start;
    for (const char *at = field.data, *end = at + field.size; at < end; at++) {
        const char *letter = *at == '\\' && at + 1 < end ? strchr(letters, *++at) : NULL;
        *out++ = letter ? bytes[letter - letters] : *at;
    }
    return (struct slice){start, (size_t)(out - start)};
}

/* A line ends with a newline; a tab inside a value is escaped. A huge field is used up, and left
 * empty in the line. No index can hold one, so it is no part of a key. */
struct error *pg_copy_decode(struct pg_copy *copy, const struct pg_column *columns, size_t count) {
    const char *line = copy->line, *end = line + copy->size - 1;
    const char *escape = memchr(line, '\\', copy->size);
    buffer_clear(&copy->row);
    buffer_reserve(&copy->row, 1); /* a row of no columns is still a row */
    for (size_t i = 0; i < count; i++) {
        const char *stop = i + 1 < count ? memchr(line, '\t', (size_t)(end - line)) : end;
        if (!stop)
            return error_new(ERROR_INTERNAL, "Postgres sent a row with too few columns");
        struct slice text = {line, (size_t)(stop - line)};
        bool is_null = false;
        if (escape && escape < stop) {
            is_null = slice_equal(text, slice_of("\\N"));
            text = is_null ? text : unescape(copy, text);
            escape = memchr(stop, '\\', (size_t)(end - stop));
        }
        if (is_null)
            value_put_tag(&copy->row, VALUE_NULL);
        else
            pg_decode_spent(copy->connection, columns[i].type, text, &copy->row);
        size_t size = (size_t)(stop - line);
        if (size >= HUGE_BYTES) {
            memmove((char *)line, stop, (size_t)(end - stop) + sizeof "\n");
            stop = line;
            end -= size;
            copy->size -= size;
            escape = memchr(stop, '\\', (size_t)(end - stop));
        }
        line = stop + 1;
    }
    return NULL;
}

struct slice pg_copy_field(struct pg_copy *copy, const char *line, size_t column) {
    const char *start = line;
    for (size_t i = 0; i < column; i++)
        start += strcspn(start, "\t") + 1;
    return unescape(copy, (struct slice){start, strcspn(start, "\t\n")});
}

void pg_copy_free(struct pg_copy *copy) {
    PQfreemem(copy->line);
    buffer_free(&copy->row);
    buffer_free(&copy->unescaped);
}

struct error *pg_begin_at_slot(struct pg_connection *connection, struct pg_connection *link,
                               uint64_t *cutoff) {
    struct buffer sql = {0};
    buffer_printf(&sql,
                  "CREATE_REPLICATION_SLOT " PG_OWN_PREFIX
                  "snapshot_%u TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
                  (unsigned)PQbackendPID(link->raw));
    PGresult *slot;
    TRY(error_wrap(pg_run(link, &slot, &sql), "cannot create the snapshot's temporary slot"));
    *cutoff = pg_lsn(pg_text(slot, 0, 1));
    buffer_put_text(&sql, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
                          "SET TRANSACTION SNAPSHOT ");
    pg_put_literal(&sql, pg_text(slot, 0, 2));
    PQclear(slot);
    return pg_run(connection, NULL, &sql);
}
