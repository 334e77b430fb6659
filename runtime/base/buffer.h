/* A slice borrows bytes; a buffer owns them and grows. A zeroed buffer is empty and ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "runtime/base/memory.h"

struct slice {
    const char *data;
    size_t size;
};

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
};

static inline struct slice slice_of(const char *text) {
    return (struct slice){text, strlen(text)};
}

static inline bool slice_equal(struct slice a, struct slice b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* FNV-1a: the same in every process, and no defence against chosen collisions. */
static inline uint64_t slice_hash(struct slice text) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001b3;
    return hash;
}

static inline bool slice_has_prefix(struct slice text, const char *prefix) {
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static inline bool text_has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline struct slice slice_without_bom(struct slice text) {
    bool has_mark = text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0;
    return has_mark ? (struct slice){text.data + 3, text.size - 3} : text;
}

static inline struct slice buffer_slice(const struct buffer *buffer) {
    return (struct slice){buffer->data, buffer->size};
}

void buffer_grow(struct buffer *buffer, size_t extra);

/* Room for `extra` more bytes. The caller writes there and adds what it wrote to `size`. */
static inline char *buffer_reserve(struct buffer *buffer, size_t extra) {
    if (buffer->capacity - buffer->size <= extra)
        buffer_grow(buffer, extra);
    return buffer->data + buffer->size;
}

static inline void buffer_put(struct buffer *buffer, const void *data, size_t size) {
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), data, size);
    buffer->size += size;
}

static inline void buffer_put_byte(struct buffer *buffer, int byte) {
    *buffer_reserve(buffer, 1) = (char)byte;
    buffer->size++;
}

static inline void buffer_put_text(struct buffer *buffer, const char *text) {
    buffer_put(buffer, text, strlen(text));
}

/* From this size on, it pays to keep as few copies of a value as can be. */
enum { HUGE_BYTES = 16 << 20 };

/* Gives the system back the pages within heap memory that will not be read again. */
void slice_discard(struct slice spent);
/* Appends heap memory that will not be read again. Huge bytes are discarded as they are copied, so
 * that they are never there twice. */
void buffer_put_spent(struct buffer *buffer, struct slice spent);

void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_put_integer(struct buffer *buffer, int64_t value);
/* The fewest digits that read back as the same finite double. */
void buffer_put_double(struct buffer *buffer, double value);
void buffer_put_base64(struct buffer *buffer, struct slice bytes);
/* The bytes that base64 `text` stands for; false, with nothing added, when it is malformed. */
bool buffer_put_unbase64(struct buffer *buffer, struct slice text);
void buffer_put_hex(struct buffer *buffer, struct slice bytes);
/* `size` unguessable bytes, in hex. */
void buffer_put_random_hex(struct buffer *buffer, size_t size);

/* The contents as a C string, valid until the next change. */
const char *buffer_text(struct buffer *buffer);
/* Hands the contents over as a C string and leaves the buffer empty. */
char *buffer_take(struct buffer *buffer);
/* Empties the buffer for reuse; room that one huge value needed goes back to the system. */
void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
