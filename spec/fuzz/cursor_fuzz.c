/* Whatever parses as a cursor is written back as the same text. */
#include "modules/cdc/event/cursor.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice text = {(const char *)data, size};
    struct cursor cursor;
    char again[CURSOR_TEXT_SIZE];
    if (cursor_parse(text, &cursor) && !slice_equal(text, cursor_format(again, cursor)))
        abort();
    return 0;
}
