#include "modules/sql/postgres/session_settings.h"

#include <ctype.h>
#include <strings.h>

#include "runtime/base/buffer.h"

static bool is_letter(char c) {
    return isalnum((unsigned char)c) || c == '_' || c & 0x80;
}

/* Block comments nest. */
static const char *skip_blanks(const char *at) {
    for (int depth = 0; *at;) {
        if (at[0] == '/' && at[1] == '*')
            depth++, at += 2;
        else if (depth && at[0] == '*' && at[1] == '/')
            depth--, at += 2;
        else if (depth || isspace((unsigned char)*at))
            at++;
        else if (at[0] == '-' && at[1] == '-')
            at += strcspn(at, "\r\n");
        else
            break;
    }
    return at;
}

static const char *skip_quoted(const char *at, bool has_escapes) {
    char quote = *at++;
    for (; *at; at++) {
        if (*at == quote && at[1] != quote)
            return at + 1;
        at += *at == quote || (has_escapes && *at == '\\' && at[1]);
    }
    return at;
}

/* A dollar that opens no string, as in a parameter, is a token of its own. */
static const char *skip_dollar(const char *at) {
    const char *last = at + 1;
    while (is_letter(*last))
        last++;
    if (*last != '$' || isdigit((unsigned char)at[1]))
        return at + 1;
    size_t size = (size_t)(last + 1 - at);
    const char *close = strchr(last + 1, '$');
    while (close && strncmp(close, at, size) != 0)
        close = strchr(close + 1, '$');
    return close ? close + size : strchr(at, '\0');
}

/* The token is empty at the end of the text. */
static struct slice next_token(const char **text) {
    const char *start = skip_blanks(*text), *at = start;
    if (*at == '\'' || *at == '"')
        at = skip_quoted(at, false);
    else if (tolower((unsigned char)*at) == 'e' && at[1] == '\'')
        at = skip_quoted(at + 1, true);
    else if (*at == '$')
        at = skip_dollar(at);
    else if (!is_letter(*at))
        at += *at != '\0';
    else
        while (is_letter(*at) || *at == '$')
            at++;
    *text = at;
    return (struct slice){start, (size_t)(at - start)};
}

static bool is(struct slice token, const char *word) {
    return token.size == strlen(word) && strncasecmp(token.data, word, token.size) == 0;
}

/* `text` follows the word SET. */
static bool sets_locally(const char *text) {
    struct slice scope = next_token(&text);
    return is(scope, "LOCAL") || is(scope, "TRANSACTION") || is(scope, "CONSTRAINTS");
}

/* `text` follows the word set_config. */
static bool calls_for_session(const char *text) {
    struct slice token = next_token(&text), last = {0};
    if (!is(token, "("))
        return false;
    for (int depth = 1; depth && token.size; depth += is(token, "(") - is(token, ")")) {
        last = token;
        token = next_token(&text);
    }
    return !is(last, "true");
}

static bool changes_session(const char *text, bool is_block);

/* `body` is a token of a DO statement. */
static bool block_changes_session(struct slice body) {
    if (*body.data != '$' && *body.data != '\'')
        return false;
    const char *opened = *body.data == '$' ? memchr(body.data + 1, '$', body.size - 1) : body.data;
    if (!opened)
        return false;
    char *text = text_copy_n(opened + 1, (size_t)(body.data + body.size - opened - 1));
    if (*body.data == '\'') {
        char *to = text;
        for (const char *at = text; *at; at += 1 + (at[0] == '\'' && at[1] == '\''))
            *to++ = *at;
        *to = '\0';
    }
    bool changes = changes_session(text, true);
    free(text);
    return changes;
}

static bool precedes_statement(struct slice token, bool is_block) {
    return is(token, ";") || (is_block && (is(token, "BEGIN") || is(token, "THEN") ||
                                           is(token, "ELSE") || is(token, "LOOP")));
}

static bool changes_session(const char *text, bool is_block) {
    bool is_first = true, is_do = false;
    for (struct slice token; (token = next_token(&text)).size;
         is_first = precedes_statement(token, is_block)) {
        is_do = is_first ? !is_block && is(token, "DO") : is_do;
        if (is_do && block_changes_session(token))
            return true;
        if (is_first && (is(token, "RESET") || (is(token, "SET") && !sets_locally(text))))
            return true;
        if (is(token, "set_config") && calls_for_session(text))
            return true;
    }
    return false;
}

bool pg_changes_session(const char *text) {
    return changes_session(text, false);
}
