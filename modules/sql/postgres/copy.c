#include "modules/sql/postgres/copy.h"

#include <sys/param.h>

#include "data/postgres/binary_input.h"

enum { MESSAGE_BYTES = 32 << 10, MOST_BINARY_BYTES = 4 << 20 };

/* The signature, no flags and no extension. */
static const char binary_header[19] = "PGCOPY\n\377\r\n";

struct copier {
    struct pg_connection *connection;
    const struct pg_statement *described;
    struct sql_result *result;
    size_t ahead, done; /* statements before the COPY, and those that have succeeded */
    struct bytes rows;  /* those that follow the `rows_read` that went in binary */
    size_t rows_read;
    bool is_binary;
    bool has_other_types; /* the columns are no longer as `described` */
    struct buffer out;
    struct buffer value;
    struct buffer converted;
    bool is_cut_off; /* the link failed, and not a value */
};

char *pg_copy_query(const struct sql_request *copy) {
    return text_format("SELECT %s FROM %s", copy->columns, copy->text);
}

static struct error *send_out(struct copier *copier) {
    struct pg_connection *connection = copier->connection;
    bool queued = PQputCopyData(connection->raw, copier->out.data, (int)copier->out.size) > 0;
    struct error *error = queued ? pg_flush(connection) : pg_error(connection, NULL);
    copier->out.size = 0;
    copier->is_cut_off = error;
    return error;
}

static struct error *put_escaped(struct copier *copier, struct slice text) {
    static const char escapes[256] = {
        ['\0'] = '0', ['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['\\'] = '\\'};
    if (copier->connection->encoding.converts) {
        copier->converted.size = 0;
        TRY(pg_from_utf8(&copier->connection->encoding, text, &copier->converted));
        text = buffer_slice(&copier->converted);
    }
    char *at = buffer_reserve(&copier->out, 2 * text.size);
    for (size_t i = 0; i < text.size; i++) {
        char escape = escapes[(unsigned char)text.data[i]];
        if (!escape) {
            *at++ = text.data[i];
        } else if (text.data[i]) {
            *at++ = '\\';
            *at++ = escape;
        } else {
            return pg_zero_byte_error();
        }
    }
    copier->out.size = (size_t)(at - copier->out.data);
    return NULL;
}

/* A long string goes in parts, each of which ends with a whole character. */
static struct error *put_string(struct copier *copier, struct slice text, bool as_hex) {
    if (as_hex)
        buffer_put_text(&copier->out, "\\\\x");
    while (text.size) {
        struct slice part = {text.data, MIN(text.size, MESSAGE_BYTES)};
        for (int i = 0; i < 3 && part.size < text.size && (text.data[part.size] & 0xc0) == 0x80;
             i++)
            part.size++;
        if (as_hex)
            buffer_put_hex(&copier->out, part);
        else
            TRY(put_escaped(copier, part));
        text = (struct slice){text.data + part.size, text.size - part.size};
        if (text.size)
            TRY(send_out(copier));
    }
    return NULL;
}

static struct error *put_value(struct copier *copier, const struct pg_type *type,
                               struct value value) {
    if (value.tag == VALUE_NULL) {
        buffer_put_text(&copier->out, "\\N");
        return NULL;
    }
    if ((value.tag == VALUE_TEXT || value.tag == VALUE_BYTES) && type->form != PG_MONEY)
        return put_string(copier, value.bytes, type->form == PG_BYTES);
    if (value.tag < VALUE_TEXT) /* numbers and booleans need no escapes */
        return pg_put_value(copier->connection, &copier->out, type, value);
    copier->value.size = 0;
    TRY(pg_put_value(copier->connection, &copier->value, type, value));
    return put_string(copier, buffer_slice(&copier->value), false);
}

static struct error *send_rows(struct copier *copier, const struct sql_request *copy) {
    const struct pg_statement *described = copier->described;
    const struct pg_type *const *types = described->types + described->param_count;
    if (described->relation->column_count != copy->column_count)
        return error_new(ERROR_INVALID, "%s is not the name of a table", copy->text);
    struct bytes in = copier->rows;
    for (size_t row = copier->rows_read + 1; bytes_left(&in); row++) {
        for (size_t i = 0; i < copy->column_count; i++) {
            struct error *error = put_value(copier, types[i], value_read(&in));
            if (error)
                return copier->is_cut_off ? error
                                          : error_wrap(error, "row %zu, column %s", row,
                                                       described->relation->columns[i].name);
            buffer_put_byte(&copier->out, i + 1 < copy->column_count ? '\t' : '\n');
        }
        if (copier->out.size >= MESSAGE_BYTES || !bytes_left(&in))
            TRY(send_out(copier));
    }
    return NULL;
}

/* Puts rows in the binary format until a message is full. It returns false at one that has no such
 * form, and leaves that one unread. */
static bool put_binary_rows(struct copier *copier) {
    const struct pg_statement *described = copier->described;
    const struct pg_type *const *types = described->types + described->param_count;
    size_t count = described->relation->column_count;
    for (; bytes_left(&copier->rows) && copier->out.size < MESSAGE_BYTES; copier->rows_read++) {
        struct bytes in = copier->rows;
        size_t start = copier->out.size;
        bytes_put_fixed(&copier->out, count, sizeof(uint16_t));
        for (size_t i = 0; i < count; i++) {
            if (!pg_binary_put_field(&copier->out, types[i], value_read(&in))) {
                copier->out.size = start;
                return false;
            }
        }
        copier->rows = in;
    }
    return true;
}

static void rewind_rows(struct copier *copier, const struct sql_request *copy) {
    copier->rows = bytes_of(buffer_slice(&copy->params));
    copier->rows_read = copier->out.size = 0;
}

/* The binary format is chosen if the rows of the first message have it. */
static bool begin_binary(struct copier *copier, const struct sql_request *copy) {
    if (!copy->may_be_binary || copy->params.size > MOST_BINARY_BYTES ||
        copier->connection->encoding.converts ||
        copier->described->relation->column_count != copy->column_count)
        return false;
    buffer_put(&copier->out, binary_header, sizeof binary_header);
    if (put_binary_rows(copier))
        return true;
    rewind_rows(copier, copy);
    return false;
}

/* This may leave some rows unread, or all of them. */
static struct error *send_binary_rows(struct copier *copier, const struct sql_request *copy) {
    bool goes_on = !copier->has_other_types;
    if (!goes_on) {
        rewind_rows(copier, copy);
        buffer_put(&copier->out, binary_header, sizeof binary_header);
    }
    for (; goes_on && bytes_left(&copier->rows); goes_on = put_binary_rows(copier))
        TRY(send_out(copier));
    bytes_put_fixed(&copier->out, UINT16_MAX, sizeof(uint16_t));
    return send_out(copier);
}

static bool has_types(const PGresult *result, const struct pg_statement *described) {
    for (int i = 0; i < PQnfields(result); i++)
        if (PQftype(result, i) != described->types[described->param_count + (size_t)i]->oid)
            return false;
    return true;
}

/* Reads results up to the start of the COPY, or to the end. A binary COPY is preceded by a query
 * for its columns (see `start`), and this checks that query's types against those that were
 * expected. */
static struct error *read_results(struct copier *copier) {
    for (;; copier->done++) {
        PGresult *part;
        TRY(pg_next_result(copier->connection, &part));
        bool stops = !part || PQresultStatus(part) == PGRES_COPY_IN;
        copier->result->rows_affected += stops ? 0 : strtoll(PQcmdTuples(part), NULL, 10);
        if (!stops && copier->is_binary && copier->done == copier->ahead)
            copier->has_other_types = !has_types(part, copier->described);
        PQclear(part);
        if (stops)
            return NULL;
    }
}

/* Sends the statements. The server would misread a binary value if its column's type had changed
 * since the types were cached. So a binary COPY is preceded by a query that shows the present
 * types, and whose lock keeps them from changing. */
static struct error *start(struct copier *copier, const struct sql_request *steps) {
    struct pg_connection *connection = copier->connection;
    const struct sql_request *copy = &steps[copier->ahead];
    struct buffer text = {0}, encoded = {0};
    for (size_t i = 0; i < copier->ahead; i++)
        buffer_printf(&text, "%s\n;", steps[i].text);
    if (copier->is_binary)
        buffer_printf(&text, "SELECT %s FROM ONLY %s LIMIT 0;", copy->columns, copy->text);
    buffer_printf(&text, "COPY %s (%s) FROM STDIN ", copy->text, copy->columns);
    if (copier->is_binary)
        buffer_put_text(&text, "(FORMAT binary)");
    else /* under the connection's SQL_ASCII, the server would store invalid text */
        buffer_printf(&text, "(ENCODING '%s')",
                      PQparameterStatus(connection->raw, "server_encoding"));
    struct error *error = pg_put_statement(connection, buffer_text(&text), &encoded);
    if (!error && !PQsendQuery(connection->raw, buffer_text(&encoded)))
        error = pg_error(connection, NULL);
    buffer_free(&text);
    buffer_free(&encoded);
    return error;
}

static struct error *run(struct session *session, struct copier *copier,
                         const struct sql_request *steps) {
    struct pg_connection *connection = session->connection;
    TRY(start(copier, steps));
    TRY(read_results(copier));
    struct error *error =
        (copier->is_binary ? send_binary_rows : send_rows)(copier, &steps[copier->ahead]);
    if (copier->is_cut_off ||
        PQputCopyEnd(connection->raw, error ? "a value was refused" : NULL) <= 0) {
        error = error ? error : pg_error(connection, NULL);
        session_disconnect(session);
        return error;
    }
    struct error *answer = read_results(copier);
    if (!error)
        return answer;
    error_free(answer);
    return error;
}

struct error *pg_copy(struct session *session, const struct sql_request *steps, size_t ahead,
                      const struct pg_statement *described, struct sql_result *result,
                      size_t *done) {
    struct copier copier = {.connection = session->connection,
                            .described = described,
                            .ahead = ahead,
                            .result = result};
    rewind_rows(&copier, &steps[ahead]);
    copier.is_binary = begin_binary(&copier, &steps[ahead]);
    struct error *error = run(session, &copier, steps);
    *done = MIN(copier.done, ahead);
    if (!error && copier.is_binary && bytes_left(&copier.rows)) {
        copier.is_binary = false;
        copier.ahead = 0;
        error = run(session, &copier, &steps[ahead]);
    }
    buffer_free(&copier.out);
    buffer_free(&copier.value);
    buffer_free(&copier.converted);
    return error;
}
