#include "data/value/value.h"

struct slice value_read_elements(struct bytes *in, int64_t *shift) {
    const char *start = in->at;
    for (int depth = 1; bytes_left(in) && depth <= VALUE_MAX_DEPTH;) {
        if (*in->at == VALUE_ARRAY) {
            in->at++;
            depth++;
        } else if (*in->at != VALUE_END && *in->at != VALUE_END_SHIFTED) {
            value_read(in);
        } else {
            const char *end = in->at++;
            *shift = *end == VALUE_END ? 0 : bytes_signed(in);
            if (--depth == 0)
                return (struct slice){start, (size_t)(end - start)};
        }
    }
    bytes_fail(in);
    return (struct slice){start, 0};
}

struct slice row_column(struct slice row, size_t column) {
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < column; i++)
        value_read(&in);
    return value_take(&in);
}

bool unchanged_next(struct unchanged *walk) {
    while (bytes_left(&walk->in)) {
        walk->column++;
        if (value_read(&walk->in).tag == VALUE_UNCHANGED)
            return true;
    }
    return false;
}

bool row_has_unchanged(struct slice row) {
    struct unchanged walk = unchanged_in(row);
    return unchanged_next(&walk);
}
