#include "data/postgres/errors.h"

#include <ctype.h>

enum { SQLSTATE_SIZE = 5 };

/* The first whose prefix fits counts. */
static const struct {
    const char *prefix;
    enum error_kind kind;
} kinds[] = {
    {"08P01", ERROR_INVALID},
    {"08", ERROR_UNAVAILABLE},
    {"0A", ERROR_INVALID},
    {"23", ERROR_CONFLICT},
    {"28", ERROR_PERMISSION_DENIED},
    {"2", ERROR_INVALID},
    {"3D", ERROR_NOT_FOUND},
    {"3F", ERROR_NOT_FOUND},
    {"3", ERROR_INVALID},
    {"40", ERROR_CONFLICT},
    {"42501", ERROR_PERMISSION_DENIED},
    {"42P01", ERROR_NOT_FOUND},
    {"42704", ERROR_NOT_FOUND},
    {"42710", ERROR_ALREADY_EXISTS},
    {"42P04", ERROR_ALREADY_EXISTS},
    {"42P06", ERROR_ALREADY_EXISTS},
    {"42P07", ERROR_ALREADY_EXISTS},
    {"4", ERROR_INVALID},
    {"53", ERROR_UNAVAILABLE},
    {"55006", ERROR_UNAVAILABLE},
    {"55P03", ERROR_TIMEOUT},
    {"54", ERROR_INVALID},
    {"55", ERROR_INVALID},
    {"57014", ERROR_TIMEOUT},
    {"5", ERROR_UNAVAILABLE},
    {"XX", ERROR_INTERNAL},
};

static const struct {
    const char *sqlstate;
    const char *fix;
} connect_fixes[] = {
    {"28P01", "Check the user name and password; in a URL, percent-encode @ : / ? # and %"},
    {"28000", "Check that the role exists with LOGIN, and that pg_hba.conf admits it from here"},
    {"3D000", "Check the database's name, or create it"},
    {"42501", "Grant the role CONNECT on the database and, to capture changes, ALTER ROLE ... "
              "REPLICATION; `moontail check --sql` prints the script"},
    {"53300", "Close other connections, or raise max_connections or max_wal_senders and restart "
              "Postgres"},
};

static enum error_kind kind_of(const char *sqlstate) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_has_prefix(sqlstate, kinds[i].prefix))
            return kinds[i].kind;
    return ERROR_UNKNOWN;
}

static struct error *from_server(const char *sqlstate, const char *message) {
    struct error *error = error_new(kind_of(sqlstate), "%s", message);
    error->retryable |= text_has_prefix(sqlstate, "40");
    return error_with(error, "sqlstate", sqlstate);
}

/* The length of the "28P01: " that verbose messages have after their severity's ":  ", or 0. */
static size_t sqlstate_at(const char *start, const char *at) {
    bool found = at - start >= 3 && text_has_prefix(at - 3, ":  ") &&
                 strspn(at, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == SQLSTATE_SIZE &&
                 at[SQLSTATE_SIZE] == ':';
    return found ? SQLSTATE_SIZE + 1 : 0;
}

/* Puts libpq's own message on one line, and takes the SQLSTATE out of a verbose one. */
static const char *flatten(const char *message, struct buffer *out, char *sqlstate) {
    for (const char *at = message; *at;) {
        size_t skip = sqlstate_at(message, at);
        if (skip) {
            memcpy(sqlstate, at, SQLSTATE_SIZE);
            at += skip;
        } else if (text_has_prefix(at, "\nLOCATION:")) {
            at = strchrnul(at + 1, '\n');
        } else if (!isspace((unsigned char)*at)) {
            buffer_put_byte(out, *at++);
        } else if (*++at && out->size && out->data[out->size - 1] != ' ') {
            buffer_put_byte(out, ' ');
        }
    }
    return buffer_text(out);
}

static struct error *from_libpq(const char *message) {
    char sqlstate[SQLSTATE_SIZE + 1] = "";
    struct buffer line = {0};
    const char *text = flatten(message, &line, sqlstate);
    struct error *error =
        *sqlstate ? from_server(sqlstate, text)
                  : error_new(ERROR_UNAVAILABLE, "%s", *text ? text : "the connection was closed");
    buffer_free(&line);
    return error;
}

static const char *field(struct pg_encoding *encoding, const PGresult *result, int code) {
    const char *text = PQresultErrorField(result, code);
    return text ? pg_to_utf8(encoding, slice_of(text)).data : NULL;
}

struct error *pg_result_error(PGconn *raw, struct pg_encoding *encoding, const PGresult *result) {
    static const int parts[] = {PG_DIAG_MESSAGE_PRIMARY, PG_DIAG_MESSAGE_DETAIL,
                                PG_DIAG_MESSAGE_HINT};
    static const struct {
        const char *name;
        int code;
    } details[] = {{"constraint", PG_DIAG_CONSTRAINT_NAME},
                   {"table", PG_DIAG_TABLE_NAME},
                   {"column", PG_DIAG_COLUMN_NAME}};
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (!sqlstate)
        return from_libpq(PQerrorMessage(raw));

    struct buffer message = {0};
    const char *text;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!(text = field(encoding, result, parts[i])))
            continue;
        if (message.size)
            buffer_put_text(&message, message.data[message.size - 1] == '.' ? " " : ". ");
        buffer_put_text(&message, text);
    }
    struct error *error = from_server(sqlstate, buffer_text(&message));
    buffer_free(&message);
    for (size_t i = 0; i < COUNT_OF(details); i++)
        if ((text = field(encoding, result, details[i].code)))
            error_with(error, details[i].name, text);
    return error;
}

struct error *pg_connect_error(PGconn *raw) {
    struct error *error = from_libpq(PQerrorMessage(raw));
    if (PQconnectionNeedsPassword(raw)) {
        error->kind = ERROR_PERMISSION_DENIED;
        error->retryable = false;
        return pg_error_fix(error, "Set `password`, or put it in the URL");
    }
    for (size_t i = 0; i < COUNT_OF(connect_fixes); i++)
        if (pg_error_is(error, connect_fixes[i].sqlstate))
            return pg_error_fix(error, "%s", connect_fixes[i].fix);
    return error;
}

bool pg_error_is(const struct error *error, const char *sqlstate) {
    const char *found = error_detail(error, "sqlstate");
    return found && strcmp(found, sqlstate) == 0;
}

struct error *pg_error_fix(struct error *error, const char *format, ...) {
    if (!error)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    char *fix = text_vformat(format, arguments);
    va_end(arguments);
    char *cause = error->message;
    size_t size = strlen(cause);
    error->message = text_format("%s%s %s", cause, size && cause[size - 1] == '.' ? "" : ".", fix);
    free(cause);
    free(fix);
    return error;
}
