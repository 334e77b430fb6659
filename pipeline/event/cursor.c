/* cursor = 8 hex digits of journal, 'e' and 14 of epoch unless that is 0, '-', 16 of sequence, then
 * '-' and the part if there is one. A snapshot row has no epoch, 's' for the first dash, and the
 * time of its snapshot for a sequence. Cursors of whole events sort as text in the order of the
 * journal. */
#include "pipeline/event/cursor.h"

#include <endian.h>

#include "pipeline/event/epoch.h"

/* Lua interns every string of up to 40 bytes. The part is written with all its digits, which makes
 * a snapshot row's cursor longer than that and avoids the cost. */
enum { JOURNAL_DIGITS = 8, EPOCH_DIGITS = 14, SEQUENCE_DIGITS = 16, PART_DIGITS = 16 };

static const char digits[16] = "0123456789abcdef";

struct cursor cursor_of_event(uint32_t journal, const struct event *event) {
    if (event->in_snapshot)
        return (struct cursor){.journal = journal,
                               .sequence = (uint64_t)event->transaction.time_us,
                               .part = event->ordinal + 1,
                               .in_snapshot = true};
    return (struct cursor){.journal = journal, .sequence = event->sequence};
}

/* Eight digits at once: each nibble is spread to a byte, and those over 9 become letters. */
static char *put_eight_digits(char *at, uint32_t value) {
    uint64_t spread = value;
    spread = (spread | spread << 16) & 0x0000ffff0000ffff;
    spread = (spread | spread << 8) & 0x00ff00ff00ff00ff;
    spread = (spread | spread << 4) & 0x0f0f0f0f0f0f0f0f;
    uint64_t letters = (spread + 0x0606060606060606) >> 4 & 0x0101010101010101;
    uint64_t text = htobe64(spread + 0x3030303030303030 + letters * ('a' - '9' - 1));
    memcpy(at, &text, sizeof text);
    return at + sizeof text;
}

static char *put_sixteen_digits(char *at, uint64_t value) {
    return put_eight_digits(put_eight_digits(at, (uint32_t)(value >> 32)), (uint32_t)value);
}

static struct slice format_in_epoch(char text[CURSOR_TEXT_SIZE], struct cursor cursor,
                                    uint64_t epoch) {
    char *at = put_eight_digits(text, cursor.journal);
    if (epoch && !cursor.in_snapshot) {
        char wide[16];
        put_sixteen_digits(wide, epoch);
        *at++ = 'e';
        at = mempcpy(at, wide + sizeof wide - EPOCH_DIGITS, EPOCH_DIGITS);
    }
    *at++ = cursor.in_snapshot ? 's' : '-';
    at = put_sixteen_digits(at, cursor.sequence);
    if (cursor.part) {
        *at++ = '-';
        at = put_sixteen_digits(at, cursor.part);
    }
    *at = '\0';
    return (struct slice){text, (size_t)(at - text)};
}

struct slice cursor_format(char text[CURSOR_TEXT_SIZE], struct cursor cursor) {
    return format_in_epoch(text, cursor, epoch_of(cursor.journal, cursor.sequence));
}

static uint64_t take_digits(struct bytes *in, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) {
        const char *digit = memchr(digits, bytes_u8(in), sizeof digits);
        value = value << 4 | (digit ? (uint64_t)(digit - digits) : 0);
    }
    return value;
}

uint64_t cursor_epoch(struct slice text) {
    struct bytes in = bytes_of(text);
    bytes_take(&in, JOURNAL_DIGITS);
    return bytes_u8(&in) == 'e' ? take_digits(&in, EPOCH_DIGITS) : 0;
}

bool cursor_parse(struct slice text, struct cursor *cursor) {
    struct bytes in = bytes_of(text);
    cursor->journal = (uint32_t)take_digits(&in, JOURNAL_DIGITS);
    uint64_t epoch = cursor_epoch(text);
    bytes_take(&in, epoch ? 1 + EPOCH_DIGITS : 0);
    cursor->in_snapshot = bytes_u8(&in) == 's';
    cursor->sequence = take_digits(&in, SEQUENCE_DIGITS);
    cursor->part = bytes_u8(&in) ? take_digits(&in, PART_DIGITS) : 0;
    char canonical[CURSOR_TEXT_SIZE];
    return slice_equal(text, format_in_epoch(canonical, *cursor, epoch)) &&
           cursor->sequence <= INT64_MAX;
}
