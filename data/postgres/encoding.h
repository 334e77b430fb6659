/* Text between a server's encoding and UTF-8. A zeroed encoding converts nothing, which is right
 * for UTF8 and SQL_ASCII. */
#pragma once

#include <iconv.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct pg_encoding {
    bool converts;
    iconv_t to_utf8;
    iconv_t from_utf8;
    struct buffer scratch;
};

/* `name` is Postgres's. */
MUST_CHECK struct error *pg_encoding_open(struct pg_encoding *encoding, const char *name);
void pg_encoding_close(struct pg_encoding *encoding);

/* Either `text` itself, or a NUL-terminated copy that holds until the next call. A byte that means
 * nothing in the server's encoding stays as it is. */
struct slice pg_to_utf8(struct pg_encoding *encoding, struct slice text);
/* Appends `text` in the server's encoding. ERROR_INVALID for a character that it lacks. */
MUST_CHECK struct error *pg_from_utf8(struct pg_encoding *encoding, struct slice text,
                                      struct buffer *out);
