#include "runtime/store/dialect.h"

#include <ctype.h>

#include "runtime/base/buffer.h"

#define OWN_PREFIX "moontail_"

static const char *const replacements[][2] = {
    {"INTEGER", "bigint"}, {"TEXT", "text COLLATE \"C\""},
    {"BLOB", "bytea"},     {"WITHOUT", ""},
    {"ROWID", ""},         {"json_array", "moontail_state_json_array"},
};

struct translation {
    const char *at;
    const char *prefix;
    struct buffer out;
    struct slice previous; /* the last word */
    bool awaits_table;
    bool in_index; /* between INDEX and its ON */
    int parameters;
    int depth;
    int checksum_depth; /* that of the arguments of checksum(), or 0 outside one */
};

static bool is(struct slice word, const char *text) {
    return slice_equal(word, slice_of(text));
}

static bool table_follows(struct translation *self, struct slice word) {
    if (is(word, "INDEX") || (is(word, "ON") && self->in_index)) {
        self->in_index = is(word, "INDEX");
        return true;
    }
    if (is(word, "IF") || is(word, "NOT") || is(word, "EXISTS"))
        return self->awaits_table;
    return (is(word, "FROM") && !is(self->previous, "DISTINCT")) || is(word, "JOIN") ||
           is(word, "INTO") || is(word, "UPDATE") || is(word, "TABLE");
}

static void put_word(struct translation *self, struct slice word) {
    for (size_t i = 0; i < COUNT_OF(replacements); i++)
        if (is(word, replacements[i][0]))
            word = slice_of(replacements[i][1]);
    if (self->awaits_table && islower((unsigned char)*word.data)) {
        size_t own = slice_has_prefix(word, OWN_PREFIX) ? strlen(OWN_PREFIX) : 0;
        word = (struct slice){word.data + own, word.size - own};
        buffer_put_text(&self->out, self->prefix);
    }
    buffer_put(&self->out, word.data, word.size);
    self->awaits_table = table_follows(self, word);
    self->previous = word;
}

static void put_parameter(struct translation *self) {
    buffer_put_byte(&self->out, '$');
    if (!isdigit((unsigned char)*self->at))
        buffer_put_integer(&self->out, ++self->parameters);
}

/* Postgres has no function of any number of any types, so each argument of checksum() is encoded by
 * a function for its type, and those are joined. */
static void put_symbol(struct translation *self, char symbol) {
    bool in_checksum = self->checksum_depth && self->depth == self->checksum_depth;
    if (symbol == '?')
        put_parameter(self);
    else if (symbol == ',' && in_checksum)
        buffer_put_text(&self->out, ") || moontail_state_field(");
    else
        buffer_put_byte(&self->out, symbol);
    if (symbol == ')' && in_checksum) {
        buffer_put_byte(&self->out, ')');
        self->checksum_depth = 0;
    }
    self->depth += (symbol == '(') - (symbol == ')');
    if (!isspace((unsigned char)symbol))
        self->awaits_table = false;
}

static bool take(struct translation *self, const char *text) {
    bool found = text_has_prefix(self->at, text);
    self->at += found ? strlen(text) : 0;
    return found;
}

static void translate_token(struct translation *self) {
    const char *start = self->at;
    if (take(self, "--")) {
        self->at += strcspn(self->at, "\n");
    } else if (take(self, "x''")) {
        buffer_put_text(&self->out, "''::bytea");
    } else if (take(self, "checksum(")) {
        buffer_put_text(&self->out, "moontail_state_checksum(moontail_state_field(");
        self->checksum_depth = ++self->depth;
    } else if (take(self, "'")) {
        self->at += strcspn(self->at, "'");
        take(self, "'");
        buffer_put(&self->out, start, (size_t)(self->at - start));
    } else if (isalpha((unsigned char)*start)) {
        while (isalnum((unsigned char)*self->at) || *self->at == '_')
            self->at++;
        put_word(self, (struct slice){start, (size_t)(self->at - start)});
    } else {
        put_symbol(self, *self->at++);
    }
}

char *dialect_translate(const char *sql, const char *prefix) {
    struct translation self = {.at = sql, .prefix = prefix};
    while (*self.at)
        translate_token(&self);
    return buffer_take(&self.out);
}
