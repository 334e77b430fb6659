/* Any text, taken for any type or an array of it, becomes exactly one well-formed value. The first
 * byte picks the type. A float is the one that strtod reads. */
#include "data/postgres/decode.h"

static void check_float(struct slice text, double real) {
    char *copy = text_copy_n(text.data, text.size);
    double expected = strtod(copy, NULL);
    if (expected != real && expected == expected)
        abort();
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    char delimiter = data[0] & 0x80 ? ';' : ',';
    struct pg_type types[3] = {{.form = data[0] & 7, .delimiter = delimiter}};
    for (size_t i = 1; i < COUNT_OF(types); i++)
        types[i] =
            (struct pg_type){.form = PG_ARRAY, .element = &types[i - 1], .delimiter = delimiter};
    struct pg_connection connection = {.money_scale = data[0] >> 5 & 3};
    struct slice text = {(const char *)data + 1, size - 1};
    struct buffer out = {0};
    pg_decode(&connection, &types[(data[0] >> 3 & 3) % COUNT_OF(types)], text, &out);

    struct bytes in = bytes_of(buffer_slice(&out));
    struct value value = value_read(&in);
    if (in.failed || bytes_left(&in))
        abort();
    if (value.tag == VALUE_FLOAT)
        check_float(text, value.real);
    buffer_free(&out);
    return 0;
}
