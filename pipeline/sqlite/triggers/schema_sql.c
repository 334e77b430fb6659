#include "pipeline/sqlite/triggers/schema_sql.h"

#include <ctype.h>
#include <strings.h>

static const char *past(const char *at, const char *closing) {
    const char *found = strstr(at, closing);
    return found ? found + strlen(closing) : at + strlen(at);
}

static const char *skip_blanks(const char *at) {
    for (;;) {
        if (isspace((unsigned char)*at))
            at++;
        else if (strncmp(at, "--", 2) == 0)
            at = past(at, "\n");
        else if (strncmp(at, "/*", 2) == 0)
            at = past(at + 2, "*/");
        else
            return at;
    }
}

static bool is_word(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '$' || (c & 0x80);
}

/* A word, a quoted text or one character; empty at the end. A doubled quote reads as two texts. */
static struct slice next_token(const char **at) {
    const char *start = skip_blanks(*at);
    const char *end = start;
    if (is_word(*start)) {
        while (is_word(*end))
            end++;
    } else if (*start && strchr("'\"`[", *start)) {
        end = past(start + 1, (char[]){*start == '[' ? ']' : *start, '\0'});
    } else if (*start) {
        end++;
    }
    *at = end;
    return (struct slice){start, (size_t)(end - start)};
}

static bool is_token(struct slice token, const char *text) {
    return token.size == strlen(text) && strncasecmp(token.data, text, token.size) == 0;
}

/* SQLite lets a column be called asc or desc without quotes. Such a word is a sort order only where
 * it follows a whole expression, and not an operator. */
static bool is_sort_order(struct slice token, struct slice previous) {
    static const char *const operators[] = {"AND",  "OR",    "NOT",    "IS",     "FROM",   "LIKE",
                                            "GLOB", "MATCH", "REGEXP", "ESCAPE", "COLLATE"};
    if (!previous.size || !(is_token(token, "ASC") || is_token(token, "DESC")))
        return false;
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (is_token(previous, operators[i]))
            return false;
    return !strchr("+-*/%<>=&|~", *previous.data);
}

/* Takes an expression and what ends it, after a sort order if it is `sorted`. Sets `*more` if that
 * is a comma. */
static struct slice next_term(const char **at, bool sorted, bool *more) {
    const char *start = skip_blanks(*at);
    const char *end = start;
    int depth = 0;
    struct slice token;
    for (struct slice previous = {0}; (token = next_token(at)).size; previous = token) {
        depth += is_token(token, "(") - is_token(token, ")");
        if (depth < 0 || (depth == 0 && is_token(token, ",")))
            break;
        if (!sorted || !is_sort_order(token, previous))
            end = *at;
    }
    *more = is_token(token, ",");
    return (struct slice){start, (size_t)(end - start)};
}

static const char *first_term(const char *sql) {
    struct slice token;
    do
        token = next_token(&sql);
    while (token.size && !is_token(token, "("));
    return sql;
}

struct slice index_sql_term(const char *sql, int index) {
    const char *at = first_term(sql);
    bool more;
    while (index-- > 0)
        next_term(&at, true, &more);
    return next_term(&at, true, &more);
}

struct slice index_sql_predicate(const char *sql) {
    const char *at = first_term(sql);
    bool more = true;
    while (more)
        next_term(&at, true, &more);
    next_token(&at);
    return next_term(&at, false, &more);
}

/* Takes the rest of a quoted text that `token` begins, and gives what it stands for. */
static void unquote(struct slice token, const char **at, struct buffer *text) {
    buffer_put(text, token.data + 1, token.size - 2);
    while (**at == *token.data) {
        token = next_token(at);
        buffer_put(text, token.data, token.size - 1);
    }
}

/* A string counts too, since SQLite takes an indexed term that is one for a name. */
bool sql_mentions(struct slice expression, const char *name) {
    struct buffer text = {0};
    bool mentions = false;
    for (const char *at = expression.data; !mentions && at < expression.data + expression.size;) {
        struct slice token = next_token(&at);
        buffer_clear(&text);
        if (token.size > 1 && strchr("'\"`[", *token.data))
            unquote(token, &at, &text);
        else
            buffer_put(&text, token.data, token.size);
        mentions = sqlite3_stricmp(buffer_text(&text), name) == 0;
    }
    buffer_free(&text);
    return mentions;
}

static void add_unquoted(cJSON *names, struct slice token, const char **at) {
    struct buffer text = {0};
    unquote(token, at, &text);
    cJSON_AddItemToArray(names, cJSON_CreateString(buffer_text(&text)));
    buffer_free(&text);
}

cJSON *trigger_sql_updated_columns(const char *sql) {
    cJSON *names = cJSON_CreateArray();
    bool in_list = false;
    for (struct slice token; (token = next_token(&sql)).size && !is_token(token, "ON");) {
        if (in_list && token.size > 1 && *token.data == '"')
            add_unquoted(names, token, &sql);
        in_list |= is_token(token, "OF");
    }
    return names;
}

cJSON *sql_aliases_of(const char *sql, const char *literal) {
    cJSON *names = cJSON_CreateArray();
    for (struct slice token; (token = next_token(&sql)).size;) {
        if (is_token(token, literal) && is_token(next_token(&sql), "AS") &&
            (token = next_token(&sql)).size > 1)
            add_unquoted(names, token, &sql);
    }
    return names;
}

static bool is_operand(struct slice previous, const char *rest) {
    struct slice next = next_token(&rest);
    return !is_token(previous, "COLLATE") && !is_token(previous, "AS") && !is_token(next, "(") &&
           !is_token(next, ".");
}

static bool is_column(sqlite3 *handle, const char *table, const char *name) {
    return sqlite3_table_column_metadata(handle, "main", table, name, NULL, NULL, NULL, NULL,
                                         NULL) == SQLITE_OK;
}

char *index_sql_requote(sqlite3 *handle, const char *table, const char *sql) {
    sqlite3_str *out = sqlite3_str_new(NULL);
    const char *at = first_term(sql);
    for (struct slice previous = {0}, token; (token = next_token(&at)).size; previous = token) {
        if (*token.data != '"')
            continue;
        struct buffer text = {0};
        unquote(token, &at, &text);
        if (is_operand(previous, at) && !is_column(handle, table, buffer_text(&text))) {
            sqlite3_str_append(out, sql, (int)(token.data - sql));
            sqlite3_str_appendf(out, " %Q ", buffer_text(&text));
            sql = at;
        }
        buffer_free(&text);
    }
    sqlite3_str_appendall(out, sql);
    char *requoted = text_copy(sqlite3_str_length(out) ? sqlite3_str_value(out) : "");
    sqlite3_free(sqlite3_str_finish(out));
    return requoted;
}

/* What follows CREATE TRIGGER and the name's first token. */
static const char *past_name(sqlite3_value *sql) {
    const char *at = (const char *)sqlite3_value_text(sql);
    for (int index = 0; index < 3; index++)
        next_token(&at);
    return at;
}

static void trigger_is_before(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const char *at = past_name(arguments[0]);
    struct slice token;
    do
        token = next_token(&at);
    while (token.size && !is_word(*token.data));
    sqlite3_result_int(call, !is_token(token, "AFTER"));
}

static void trigger_event(sqlite3_context *call, int count, sqlite3_value **arguments) {
    static const char *const events[] = {"INSERT", "UPDATE", "DELETE"};
    (void)count;
    const char *at = past_name(arguments[0]);
    for (struct slice token; (token = next_token(&at)).size;) {
        for (size_t i = 0; i < COUNT_OF(events); i++) {
            if (is_token(token, events[i])) {
                sqlite3_result_text(call, events[i], -1, SQLITE_STATIC);
                return;
            }
        }
    }
}

static void trigger_fails(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const char *at = past_name(arguments[0]);
    bool fails = false;
    for (struct slice token; !fails && (token = next_token(&at)).size;)
        fails = is_token(token, "RAISE") && is_token(next_token(&at), "(") &&
                is_token(next_token(&at), "FAIL");
    sqlite3_result_int(call, fails);
}

static struct error *define(sqlite3 *handle, const char *name,
                            void (*function)(sqlite3_context *, int, sqlite3_value **)) {
    return sqlite_check(
        handle, sqlite3_create_function(handle, name, 1, SQLITE_UTF8, NULL, function, NULL, NULL));
}

struct error *trigger_sql_register(sqlite3 *handle) {
    TRY(define(handle, "trigger_is_before", trigger_is_before));
    TRY(define(handle, "trigger_fails", trigger_fails));
    return define(handle, "trigger_event", trigger_event);
}
