/* The small parsers of text: times, durations, addresses, base64 and connection URLs. */
#include "consumers/feed/webhook/address.h"
#include "data/postgres/settings.h"
#include "runtime/base/clock.h"
#include "runtime/http/server_socket.h"

/* A time is written as text that gives the same time, unless its zone moved it out of the years
 * 0 to 9999. */
static void read_time(const char *text) {
    int64_t time_us, again_us;
    char written[CLOCK_TEXT_SIZE];
    if (!clock_parse(text, &time_us))
        return;
    clock_format(written, time_us, CLOCK_TRIMMED);
    if (strspn(written, "0123456789") == 4 &&
        (!clock_parse(written, &again_us) || again_us != time_us))
        abort();
}

static void read_base64(struct slice text) {
    struct buffer bytes = {0}, written = {0}, again = {0};
    if (buffer_put_unbase64(&bytes, text)) {
        buffer_put_base64(&written, buffer_slice(&bytes));
        if (!buffer_put_unbase64(&again, buffer_slice(&written)) ||
            !slice_equal(buffer_slice(&bytes), buffer_slice(&again)))
            abort();
    }
    buffer_free(&bytes);
    buffer_free(&written);
    buffer_free(&again);
}

static void read_url(const char *text) {
    cJSON *config = cJSON_CreateObject();
    cJSON_AddStringToObject(config, "url", text);
    error_free(pg_read_config(config, NULL, NULL));
    cJSON_Delete(config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = text_copy_n((const char *)data, size);
    int64_t duration_us;
    struct address_range range;
    struct listen_address address;
    read_time(text);
    read_base64((struct slice){(const char *)data, size});
    read_url(text);
    if (clock_parse_duration(text, &duration_us) && duration_us < 0)
        abort();
    if (address_range_parse(text, &range) && range.bits > 128)
        abort();
    error_free(listen_address_parse(text, &address));
    free(text);
    return 0;
}
