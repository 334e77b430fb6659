/* The streaming JSON reader: it checks the grammar of RFC 8259, and gives one token at a time
 * without allocating. Bytes that are not UTF-8 pass through strings as they are. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

enum { JSON_MAX_DEPTH = 1000 };

enum json_token {
    JSON_FAILED,
    JSON_END, /* of the document, after its one value */
    JSON_NULL,
    JSON_FALSE,
    JSON_TRUE,
    JSON_NUMBER,
    JSON_STRING,
    JSON_NAME, /* an object's key */
    JSON_ARRAY,
    JSON_OBJECT,
    JSON_CLOSE, /* of the innermost array or object */
};

struct json_reader {
    struct slice text; /* of the last number, or between the quotes of the last string or name */
    bool escaped;      /* whether that string needs json_unescape */

    const char *start, *at, *end;
    const char *problem;
    int expects;
    int depth;
    char closers[JSON_MAX_DEPTH];
};

void json_reader_init(struct json_reader *reader, struct slice document);
enum json_token json_read(struct json_reader *reader);
/* After JSON_FAILED: what is wrong, and at which byte. */
struct error *json_reader_error(const struct json_reader *reader);

/* Writes the bytes of a string token's `text` to `out`, which needs as much room as the text, and
 * returns their count. Half a surrogate pair becomes U+FFFD. */
size_t json_unescape(struct slice text, char *out);
/* Whether a number token is written as an integer that fits 64 bits. */
bool json_read_integer(struct slice numeral, int64_t *value);
