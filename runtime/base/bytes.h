/* A bounds-checked cursor over bytes from the wire or the disk, and the matching writers.
 * Reading past the end gives zeros and sets `failed` for good, so a parser checks once, at its
 * end. Fixed-width integers are big-endian; varints are LEB128. */
#pragma once

#include <endian.h>

#include "runtime/base/buffer.h"

struct bytes {
    const char *at;
    const char *end;
    bool failed;
};

static inline struct bytes bytes_of(struct slice slice) {
    const char *start = slice.data ? slice.data : "";
    return (struct bytes){start, start + slice.size, false};
}

static inline size_t bytes_left(const struct bytes *in) {
    return (size_t)(in->end - in->at);
}

static inline void bytes_fail(struct bytes *in) {
    in->at = in->end;
    in->failed = true;
}

static inline struct slice bytes_take(struct bytes *in, size_t size) {
    if (size > bytes_left(in)) {
        bytes_fail(in);
        size = 0;
    }
    in->at += size;
    return (struct slice){in->at - size, size};
}

static inline uint8_t bytes_u8(struct bytes *in) {
    if (in->at < in->end)
        return (uint8_t)*in->at++;
    in->failed = true;
    return 0;
}

static inline uint64_t bytes_fixed(struct bytes *in, size_t width) {
    uint64_t value = 0;
    struct slice taken = bytes_take(in, width);
    if (taken.size == width)
        memcpy((char *)&value + sizeof value - width, taken.data, width);
    return be64toh(value);
}

static inline uint16_t bytes_u16(struct bytes *in) {
    return (uint16_t)bytes_fixed(in, 2);
}

static inline uint32_t bytes_u32(struct bytes *in) {
    return (uint32_t)bytes_fixed(in, 4);
}

static inline uint64_t bytes_u64(struct bytes *in) {
    return bytes_fixed(in, 8);
}

static inline uint64_t bytes_varint(struct bytes *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = bytes_u8(in);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    bytes_fail(in);
    return 0;
}

static inline int64_t bytes_signed(struct bytes *in) {
    uint64_t zigzag = bytes_varint(in);
    return (int64_t)(zigzag >> 1) ^ -(int64_t)(zigzag & 1);
}

/* A varint length and that many bytes. */
static inline struct slice bytes_sized(struct bytes *in) {
    return bytes_take(in, bytes_varint(in));
}

/* A NUL-terminated string. */
static inline const char *bytes_string(struct bytes *in) {
    const char *end = memchr(in->at, '\0', bytes_left(in));
    if (end)
        return bytes_take(in, (size_t)(end - in->at) + 1).data;
    bytes_fail(in);
    return "";
}

static inline void bytes_put_fixed(struct buffer *out, uint64_t value, size_t width) {
    char *at = buffer_reserve(out, width);
    for (size_t i = 0; i < width; i++)
        at[i] = (char)(value >> 8 * (width - 1 - i));
    out->size += width;
}

static inline void bytes_put_varint(struct buffer *out, uint64_t value) {
    char *at = buffer_reserve(out, 10);
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at++ = (char)value;
    out->size = (size_t)(at - out->data);
}

static inline void bytes_put_signed(struct buffer *out, int64_t value) {
    bytes_put_varint(out, (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0));
}

static inline void bytes_put_sized(struct buffer *out, struct slice slice) {
    bytes_put_varint(out, slice.size);
    buffer_put(out, slice.data, slice.size);
}
