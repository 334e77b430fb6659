#include "runtime/json/reader.h"

#include <ctype.h>

enum { EXPECTS_VALUE, EXPECTS_FIRST_MEMBER, EXPECTS_SEPARATOR };

static const char escape_letters[] = "\"\\/bfnrt";
static const char escape_bytes[] = "\"\\/\b\f\n\r\t";

void json_reader_init(struct json_reader *reader, struct slice document) {
    reader->start = reader->at = document.data ? document.data : "";
    reader->end = reader->start + document.size;
    reader->expects = EXPECTS_VALUE;
    reader->depth = 0;
}

static enum json_token fail(struct json_reader *reader, const char *problem) {
    reader->problem = problem;
    return JSON_FAILED;
}

struct error *json_reader_error(const struct json_reader *reader) {
    if (reader->at == reader->end)
        return error_new(ERROR_INVALID, "invalid JSON: %s at the end of the text", reader->problem);
    return error_new(ERROR_INVALID, "invalid JSON: %s at byte %td", reader->problem,
                     reader->at - reader->start + 1);
}

static int peek(const struct json_reader *reader) {
    return reader->at < reader->end ? (unsigned char)*reader->at : -1;
}

static bool take(struct json_reader *reader, int byte) {
    bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

static void skip_space(struct json_reader *reader) {
    for (int byte; (byte = peek(reader)) <= ' '; reader->at++)
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return;
}

static bool take_digits(struct json_reader *reader) {
    const char *first = reader->at;
    while (peek(reader) >= '0' && peek(reader) <= '9')
        reader->at++;
    return reader->at > first;
}

static enum json_token read_number(struct json_reader *reader) {
    const char *first = reader->at;
    take(reader, '-');
    if (!take(reader, '0') && !take_digits(reader))
        return fail(reader, "expected a value");
    if (take(reader, '.') && !take_digits(reader))
        return fail(reader, "expected a digit");
    if (take(reader, 'e') || take(reader, 'E')) {
        if (!take(reader, '+'))
            take(reader, '-');
        if (!take_digits(reader))
            return fail(reader, "expected a digit");
    }
    reader->text = (struct slice){first, (size_t)(reader->at - first)};
    return JSON_NUMBER;
}

static bool take_escape(struct json_reader *reader) {
    if (!take(reader, 'u')) {
        bool known = peek(reader) > 0 && strchr(escape_letters, peek(reader));
        reader->at += known;
        return known;
    }
    for (int i = 0; i < 4; i++, reader->at++)
        if (!isxdigit(peek(reader)))
            return false;
    return true;
}

/* After the opening quote. */
static enum json_token read_string(struct json_reader *reader) {
    const char *first = reader->at;
    reader->escaped = false;
    for (;;) {
        const char *at = reader->at;
        while (at < reader->end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        reader->at = at;
        if (take(reader, '"')) {
            reader->text = (struct slice){first, (size_t)(at - first)};
            return JSON_STRING;
        }
        if (at == reader->end)
            return fail(reader, "expected a closing quote");
        if (!take(reader, '\\'))
            return fail(reader, "a control character in a string");
        if (!take_escape(reader))
            return fail(reader, "an unknown escape");
        reader->escaped = true;
    }
}

static enum json_token read_word(struct json_reader *reader, const char *word,
                                 enum json_token token) {
    size_t size = strlen(word);
    if ((size_t)(reader->end - reader->at) < size || memcmp(reader->at, word, size) != 0)
        return fail(reader, "expected a value");
    reader->at += size;
    return token;
}

static enum json_token read_opening(struct json_reader *reader, char closer,
                                    enum json_token token) {
    if (reader->depth == JSON_MAX_DEPTH)
        return fail(reader, "nested more than 1000 deep");
    reader->at++;
    reader->closers[reader->depth++] = closer;
    reader->expects = EXPECTS_FIRST_MEMBER;
    return token;
}

static enum json_token read_value(struct json_reader *reader) {
    reader->expects = EXPECTS_SEPARATOR;
    switch (peek(reader)) {
    case '"':
        reader->at++;
        return read_string(reader);
    case '[':
        return read_opening(reader, ']', JSON_ARRAY);
    case '{':
        return read_opening(reader, '}', JSON_OBJECT);
    case 'n':
        return read_word(reader, "null", JSON_NULL);
    case 'f':
        return read_word(reader, "false", JSON_FALSE);
    case 't':
        return read_word(reader, "true", JSON_TRUE);
    default:
        return read_number(reader);
    }
}

static enum json_token read_name(struct json_reader *reader) {
    if (!take(reader, '"'))
        return fail(reader, "expected a key in double quotes");
    if (read_string(reader) == JSON_FAILED)
        return JSON_FAILED;
    skip_space(reader);
    reader->expects = EXPECTS_VALUE;
    return take(reader, ':') ? JSON_NAME : fail(reader, "expected ':'");
}

enum json_token json_read(struct json_reader *reader) {
    skip_space(reader);
    if (reader->expects == EXPECTS_VALUE)
        return read_value(reader);
    if (reader->depth == 0)
        return reader->at == reader->end ? JSON_END : fail(reader, "more text after the value");
    char closer = reader->closers[reader->depth - 1];
    if (take(reader, closer)) {
        reader->depth--;
        reader->expects = EXPECTS_SEPARATOR;
        return JSON_CLOSE;
    }
    if (reader->expects == EXPECTS_SEPARATOR && !take(reader, ','))
        return fail(reader, closer == ']' ? "expected ',' or ']'" : "expected ',' or '}'");
    skip_space(reader);
    return closer == ']' ? read_value(reader) : read_name(reader);
}

/* The code unit of the \uXXXX at `at`. */
static unsigned code_unit(const char *at) {
    char digits[5] = {0};
    memcpy(digits, at + 2, 4);
    return (unsigned)strtoul(digits, NULL, 16);
}

static unsigned take_code_point(const char **at, const char *end) {
    unsigned high = code_unit(*at);
    *at += 6;
    if (high < 0xd800 || high > 0xdfff)
        return high;
    unsigned low = end - *at >= 6 && memcmp(*at, "\\u", 2) == 0 ? code_unit(*at) : 0;
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return 0xfffd;
    *at += 6;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

static char *put_utf8(char *out, unsigned point) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)(leads[more] | point >> 6 * more);
    while (more--)
        *out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
    return out;
}

size_t json_unescape(struct slice text, char *out) {
    char *first = out;
    for (const char *at = text.data, *end = at + text.size; at < end;) {
        if (*at != '\\') {
            *out++ = *at++;
        } else if (at[1] == 'u') {
            out = put_utf8(out, take_code_point(&at, end));
        } else {
            *out++ = escape_bytes[strchr(escape_letters, at[1]) - escape_letters];
            at += 2;
        }
    }
    return (size_t)(out - first);
}

bool json_read_integer(struct slice numeral, int64_t *value) {
    bool negative = numeral.data[0] == '-';
    int64_t sum = 0;
    for (size_t i = negative; i < numeral.size; i++) {
        int digit = numeral.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *value = sum;
    return true;
}
