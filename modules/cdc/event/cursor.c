/* cursor = 8 hex digits of journal, '-', 16 of sequence, then '-' and the part if there is one. A
 * snapshot row has 's' for the first dash, and the time of its snapshot for a sequence. Cursors of
 * whole events sort as text in the order of the journal. */
#include "modules/cdc/event/cursor.h"

/* With a part it is over 40 bytes, which spares Lua from interning one for each snapshot row. */
enum { JOURNAL_DIGITS = 8, SEQUENCE_DIGITS = 16, PART_DIGITS = 16 };

static const char digits[16] = "0123456789abcdef";

struct cursor cursor_of_event(uint32_t journal, const struct event *event) {
    if (event->in_snapshot)
        return (struct cursor){journal, (uint64_t)event->transaction.time_us, event->ordinal + 1,
                               true};
    return (struct cursor){.journal = journal, .sequence = event->sequence};
}

static char *put_digits(char *at, uint64_t value, int count) {
    for (int i = count - 1; i >= 0; i--, value >>= 4)
        at[i] = digits[value & 15];
    return at + count;
}

struct slice cursor_format(char text[CURSOR_TEXT_SIZE], struct cursor cursor) {
    char *at = put_digits(text, cursor.journal, JOURNAL_DIGITS);
    *at++ = cursor.in_snapshot ? 's' : '-';
    at = put_digits(at, cursor.sequence, SEQUENCE_DIGITS);
    if (cursor.part) {
        *at++ = '-';
        at = put_digits(at, cursor.part, PART_DIGITS);
    }
    *at = '\0';
    return (struct slice){text, (size_t)(at - text)};
}

static uint64_t take_digits(struct bytes *in, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) {
        const char *digit = memchr(digits, bytes_u8(in), sizeof digits);
        value = value << 4 | (digit ? (uint64_t)(digit - digits) : 0);
    }
    return value;
}

bool cursor_parse(struct slice text, struct cursor *cursor) {
    struct bytes in = bytes_of(text);
    cursor->journal = (uint32_t)take_digits(&in, JOURNAL_DIGITS);
    cursor->in_snapshot = bytes_u8(&in) == 's';
    cursor->sequence = take_digits(&in, SEQUENCE_DIGITS);
    cursor->part = bytes_u8(&in) ? take_digits(&in, PART_DIGITS) : 0;
    char canonical[CURSOR_TEXT_SIZE];
    return slice_equal(text, cursor_format(canonical, *cursor)) && cursor->sequence <= INT64_MAX;
}
