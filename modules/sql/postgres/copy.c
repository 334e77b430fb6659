#include "modules/sql/postgres/copy.h"

#include <sys/param.h>

enum { MESSAGE_BYTES = 32 << 10 };

struct copier {
    struct pg_connection *connection;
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

static struct error *send_rows(struct copier *copier, const struct sql_request *copy,
                               const struct pg_statement *described) {
    const struct pg_type *const *types = described->types + described->param_count;
    if (described->relation->column_count != copy->column_count)
        return error_new(ERROR_INVALID, "%s is not the name of a table", copy->text);
    struct bytes in = bytes_of(buffer_slice(&copy->params));
    for (size_t row = 1; bytes_left(&in); row++) {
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

/* Reads results up to the start of the COPY, or to the end. */
static struct error *read_results(struct pg_connection *connection, struct sql_result *result,
                                  size_t *done) {
    for (;; ++*done) {
        PGresult *part;
        TRY(pg_next_result(connection, &part));
        bool stops = !part || PQresultStatus(part) == PGRES_COPY_IN;
        result->rows_affected += stops ? 0 : strtoll(PQcmdTuples(part), NULL, 10);
        PQclear(part);
        if (stops)
            return NULL;
    }
}

static struct error *start(struct pg_connection *connection, const struct sql_request *steps,
                           size_t ahead) {
    struct buffer text = {0}, encoded = {0};
    for (size_t i = 0; i < ahead; i++)
        buffer_printf(&text, "%s\n;", steps[i].text);
    buffer_printf(&text, "COPY %s (%s) FROM STDIN", steps[ahead].text, steps[ahead].columns);
    struct error *error = pg_put_statement(connection, buffer_text(&text), &encoded);
    if (!error && !PQsendQuery(connection->raw, buffer_text(&encoded)))
        error = pg_error(connection, NULL);
    buffer_free(&text);
    buffer_free(&encoded);
    return error;
}

struct error *pg_copy(struct session *session, const struct sql_request *steps, size_t ahead,
                      const struct pg_statement *described, struct sql_result *result,
                      size_t *done) {
    struct pg_connection *connection = session->connection;
    *done = 0;
    TRY(start(connection, steps, ahead));
    TRY(read_results(connection, result, done));
    struct copier copier = {.connection = connection};
    struct error *error = send_rows(&copier, &steps[ahead], described);
    buffer_free(&copier.out);
    buffer_free(&copier.value);
    buffer_free(&copier.converted);
    if (copier.is_cut_off ||
        PQputCopyEnd(connection->raw, error ? "a value was refused" : NULL) <= 0) {
        error = error ? error : pg_error(connection, NULL);
        session_disconnect(session);
        return error;
    }
    struct error *answer = read_results(connection, result, done);
    if (!error)
        return answer;
    error_free(answer);
    return error;
}
