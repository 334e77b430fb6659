/* Whatever parses as a cursor is written back as the same text. */
#include "pipeline/event/cursor.h"
#include "pipeline/event/epoch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice text = {(const char *)data, size};
    struct cursor cursor;
    char again[CURSOR_TEXT_SIZE];
    if (!cursor_parse(text, &cursor))
        return 0;
    if (cursor_epoch(text) != epoch_of(cursor.journal, cursor.sequence))
        return 0; /* it is written with the epoch that this process knows */
    if (!slice_equal(text, cursor_format(again, cursor)))
        abort();
    return 0;
}
