#include "runtime/base/buffer.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FIRST_CAPACITY = 128, KEPT_CAPACITY = 1 << 20 };

void buffer_grow(struct buffer *buffer, size_t extra) {
    size_t needed = buffer->size + extra + 1;
    size_t doubled = buffer->capacity ? buffer->capacity * 2 : FIRST_CAPACITY;
    buffer->capacity = needed > doubled ? needed : doubled;
    buffer->data = memory_resize(buffer->data, buffer->capacity, 1);
}

void slice_discard(struct slice spent) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)spent.data % page;
    if (spent.size > lead)
        madvise((char *)spent.data + lead, (spent.size - lead) / page * page, MADV_DONTNEED);
}

void buffer_put_spent(struct buffer *buffer, struct slice spent) {
    enum { STEP = 1 << 20 };
    bool is_huge = spent.size >= HUGE_BYTES;
    buffer_reserve(buffer, spent.size);
    for (; is_huge && spent.size > STEP; spent.data += STEP, spent.size -= STEP) {
        buffer_put(buffer, spent.data, STEP);
        slice_discard((struct slice){spent.data, STEP});
    }
    buffer_put(buffer, spent.data, spent.size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vformat(format, arguments);
    va_end(arguments);
    buffer_put_text(buffer, text);
    free(text);
}

/* `magnitude` in decimal, with a point before its last `decimals` digits. */
static void put_decimal(struct buffer *buffer, bool negative, uint64_t magnitude, int decimals) {
    char digits[32];
    char *start = digits + sizeof digits;
    do {
        *--start = (char)('0' + magnitude % 10);
        magnitude /= 10;
        if (--decimals == 0)
            *--start = '.';
    } while (magnitude || decimals >= 0);
    if (negative)
        *--start = '-';
    buffer_put(buffer, start, (size_t)(digits + sizeof digits - start));
}

void buffer_put_integer(struct buffer *buffer, int64_t value) {
    put_decimal(buffer, value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value, 0);
}

/* Most stored floats are short decimals. Dividing two exact integers rounds as reading the
 * decimal does, so equality proves the round trip at a fraction of printf's cost. */
static bool put_short_decimal(struct buffer *buffer, double value) {
    double magnitude = fabs(value);
    double scale = 10;
    for (int decimals = 1; decimals <= 8 && magnitude * scale < 1e15; decimals++) {
        uint64_t scaled = (uint64_t)llrint(magnitude * scale);
        if ((double)scaled / scale == magnitude) {
            put_decimal(buffer, signbit(value), scaled, decimals);
            return true;
        }
        scale *= 10;
    }
    return false;
}

void buffer_put_double(struct buffer *buffer, double value) {
    if (put_short_decimal(buffer, value))
        return;
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    buffer_put_text(buffer, text);
    if (!strpbrk(text, ".e"))
        buffer_put_text(buffer, ".0");
}

void buffer_put_base64(struct buffer *buffer, struct slice bytes) {
    unsigned char *out = (unsigned char *)buffer_reserve(buffer, (bytes.size + 2) / 3 * 4 + 1);
    buffer->size += (size_t)EVP_EncodeBlock(out, (const void *)bytes.data, (int)bytes.size);
}

bool buffer_put_unbase64(struct buffer *buffer, struct slice text) {
    if (text.size == 0)
        return true;
    if (text.size > INT_MAX || text.size % 4)
        return false;
    const char *first_pad = memchr(text.data, '=', text.size);
    size_t padding = first_pad ? (size_t)(text.data + text.size - first_pad) : 0;
    if (padding > 2 || (padding && text.data[text.size - 1] != '='))
        return false;
    unsigned char *out = (unsigned char *)buffer_reserve(buffer, text.size);
    if (EVP_DecodeBlock(out, (const void *)text.data, (int)text.size) != (int)text.size / 4 * 3)
        return false;
    buffer->size += text.size / 4 * 3 - padding;
    return true;
}

void buffer_put_hex(struct buffer *buffer, struct slice bytes) {
    char *out = buffer_reserve(buffer, bytes.size * 2);
    for (size_t i = 0; i < bytes.size; i++) {
        *out++ = "0123456789abcdef"[(unsigned char)bytes.data[i] >> 4];
        *out++ = "0123456789abcdef"[bytes.data[i] & 15];
    }
    buffer->size += bytes.size * 2;
}

void buffer_put_random_hex(struct buffer *buffer, size_t size) {
    char *bytes = memory_alloc(size);
    if (RAND_bytes((unsigned char *)bytes, (int)size) != 1)
        abort();
    buffer_put_hex(buffer, (struct slice){bytes, size});
    free(bytes);
}

const char *buffer_text(struct buffer *buffer) {
    *buffer_reserve(buffer, 0) = '\0';
    return buffer->data;
}

char *buffer_take(struct buffer *buffer) {
    buffer_text(buffer);
    char *text = buffer->data;
    *buffer = (struct buffer){0};
    return text;
}

void buffer_clear(struct buffer *buffer) {
    if (buffer->capacity > KEPT_CAPACITY)
        buffer_free(buffer);
    buffer->size = 0;
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}
