/* The value model. Drivers and `sql` turn what a database sends into this encoding once; the
 * journal stores it, and Lua and JSON are made from it. A row is one value for each column of its
 * relation.
 *
 *   value = tag, then   INTEGER            zigzag varint
 *                       FLOAT              8 bytes, big-endian IEEE 754
 *                       TEXT, BYTES, JSON  varint size, bytes
 *                       ARRAY              values, then END, or END_SHIFTED and a zigzag varint
 *                       any other tag      nothing
 */
#pragma once

#include "runtime/base/bytes.h"

/* Stored in journals: never renumber. */
enum value_tag {
    VALUE_NULL = 0,
    VALUE_UNSENT = 1,    /* the database did not send this column */
    VALUE_UNCHANGED = 2, /* not sent, because it is TOASTed and the update left it alone */
    VALUE_FALSE = 3,
    VALUE_TRUE = 4,
    VALUE_INTEGER = 5,
    VALUE_FLOAT = 6,
    VALUE_TEXT = 7,
    VALUE_BYTES = 8,
    VALUE_JSON = 9, /* well-formed JSON text */
    VALUE_ARRAY = 10,
    VALUE_END = 11,
    VALUE_MASKED = 12,
    VALUE_MASKED_CHANGED = 13, /* in an update's new row, when the hidden value changed */
    VALUE_END_SHIFTED = 14,    /* ends an array whose first index is not 1 */
};

#define VALUE_MASK_TEXT "[masked]"
enum { VALUE_MAX_DEPTH = 16 };

/* Not a union, which would keep the compiler from holding a value in registers. */
struct value {
    enum value_tag tag;
    int64_t integer; /* also an ARRAY's shift, which is its first index less 1 */
    double real;
    /* TEXT, BYTES and JSON; VALUE_MASK_TEXT for a masked value; an ARRAY's encoded elements. */
    struct slice bytes;
};

static inline bool value_is_sent(enum value_tag tag) {
    return tag != VALUE_UNSENT && tag != VALUE_UNCHANGED;
}

/* For the tags that carry nothing, and for ARRAY and END around an array's elements. */
static inline void value_put_tag(struct buffer *out, enum value_tag tag) {
    buffer_put_byte(out, tag);
}

static inline void value_put_integer(struct buffer *out, int64_t integer) {
    value_put_tag(out, VALUE_INTEGER);
    bytes_put_signed(out, integer);
}

static inline void value_put_end(struct buffer *out, int64_t shift) {
    value_put_tag(out, shift ? VALUE_END_SHIFTED : VALUE_END);
    if (shift)
        bytes_put_signed(out, shift);
}

static inline void value_put_float(struct buffer *out, double real) {
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    value_put_tag(out, VALUE_FLOAT);
    bytes_put_fixed(out, bits, sizeof bits);
}

/* `tag` is VALUE_TEXT, VALUE_BYTES or VALUE_JSON. */
static inline void value_put_bytes(struct buffer *out, enum value_tag tag, struct slice bytes) {
    value_put_tag(out, tag);
    bytes_put_sized(out, bytes);
}

/* Takes the rest of an array whose tag has been read, and gives its elements. */
struct slice value_read_elements(struct bytes *in, int64_t *shift);

/* Malformed input fails `in`. */
__attribute__((always_inline)) static inline struct value value_read(struct bytes *in) {
    struct value value = {.tag = bytes_u8(in)};
    switch (value.tag) {
    case VALUE_INTEGER:
        value.integer = bytes_signed(in);
        break;
    case VALUE_FLOAT: {
        uint64_t bits = bytes_u64(in);
        double real; /* taking the address of `value` would keep it out of registers */
        memcpy(&real, &bits, sizeof bits);
        value.real = real;
        break;
    }
    case VALUE_TEXT:
    case VALUE_BYTES:
    case VALUE_JSON:
        value.bytes = bytes_sized(in);
        break;
    case VALUE_ARRAY: {
        int64_t shift = 0;
        value.bytes = value_read_elements(in, &shift);
        value.integer = shift;
        break;
    }
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        value.bytes = slice_of(VALUE_MASK_TEXT);
        break;
    default:
        if (value.tag > VALUE_TRUE) {
            value.tag = VALUE_NULL;
            bytes_fail(in);
        }
    }
    return value;
}

/* Takes one value as it is encoded, for copying or comparing. */
static inline struct slice value_take(struct bytes *in) {
    const char *start = in->at;
    value_read(in);
    return (struct slice){start, (size_t)(in->at - start)};
}

/* The tag of what value_take gave. */
static inline enum value_tag value_tag_of(struct slice encoded) {
    return encoded.size ? (enum value_tag)encoded.data[0] : VALUE_UNSENT;
}

/* One column of a row, as it is encoded. */
struct slice row_column(struct slice row, size_t column);

/* A walk over the columns of a row that are VALUE_UNCHANGED. */
struct unchanged {
    struct bytes in;
    size_t column; /* where the walk stands, once unchanged_next has given true */
};

static inline struct unchanged unchanged_in(struct slice row) {
    return (struct unchanged){bytes_of(row), SIZE_MAX};
}

bool unchanged_next(struct unchanged *walk);
bool row_has_unchanged(struct slice row);
