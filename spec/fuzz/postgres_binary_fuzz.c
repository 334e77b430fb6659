/* Any bytes, taken for the binary form of any type or an array of it, are refused or become exactly
 * one well-formed value. The first byte picks the type. */
#include "data/postgres/binary.h"
#include "data/value/value.h"

static const struct pg_type elements[] = {
    {.base = PG_BOOLEAN_OID, .form = PG_BOOLEAN},
    {.base = PG_BIGINT_OID, .form = PG_INTEGER},
    {.base = PG_DOUBLE_OID, .form = PG_FLOAT},
    {.base = PG_JSONB_OID, .form = PG_JSON},
    {.base = PG_UUID_OID, .form = PG_TEXT},
    {.base = PG_NUMERIC_OID, .form = PG_TEXT},
    {.base = PG_DATE_OID, .form = PG_TEXT},
    {.base = PG_TIMESTAMPTZ_OID, .form = PG_TIMESTAMP},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const struct pg_type *element = &elements[data[0] % COUNT_OF(elements)];
    const struct pg_type array = {.form = PG_ARRAY, .element = element};
    struct buffer out = {0};
    if (pg_binary_decode(&(struct pg_connection){0}, data[0] & 0x80 ? &array : element,
                         (struct slice){(const char *)data + 1, size - 1}, &out)) {
        struct bytes in = bytes_of(buffer_slice(&out));
        value_read(&in);
        if (in.failed || bytes_left(&in))
            abort();
    }
    buffer_free(&out);
    return 0;
}
