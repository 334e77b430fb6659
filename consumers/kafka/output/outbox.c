#include "consumers/kafka/output/outbox.h"

#include "consumers/kafka/format/encode.h"
#include "consumers/kafka/output/topics.h"
#include "consumers/subscription/consumer.h"
#include "pipeline/event/describe.h"
#include "runtime/json/reader.h"

#define PLACEHOLDER "{route}"

bool outbox_is_table(const cJSON *settings, const struct relation *relation) {
    const char *name = settings ? config_text(settings, "table") : NULL;
    return name && (strcmp(name, relation->name) == 0 || strcmp(name, relation->table) == 0);
}

static struct error *check_column(const struct relation *relation, const char *setting,
                                  const char *name) {
    if (relation_column(relation, name))
        return NULL;
    return error_with_code(error_new(ERROR_INVALID,
                                     "outbox: %s has no column %s; name the right one in `%s`",
                                     relation->name, name, setting),
                           CONSUMER_OUTAGE);
}

static struct error *check_columns(const cJSON *settings, const struct relation *relation) {
    static const char *const named[] = {"id", "key", "payload", "route_by"};
    for (size_t i = 0; i < COUNT_OF(named); i++)
        TRY(check_column(relation, named[i], config_text(settings, named[i])));
    CONFIG_EACH (header, config_get(settings, "headers")) {
        TRY(check_column(relation, "headers", header->valuestring));
    }
    return NULL;
}

struct error *outbox_check(const cJSON *settings, const struct relations *captured) {
    for (size_t i = 0; i < captured->count; i++)
        if (outbox_is_table(settings, captured->items[i]))
            return check_columns(settings, captured->items[i]);
    if (!settings || !captured->count)
        return NULL;
    return error_new(ERROR_INVALID, "outbox: no captured table is named %s",
                     config_text(settings, "table"));
}

static size_t index_of(const struct event *event, const char *name) {
    return (size_t)(relation_column(event->relation, name) - event->relation->columns);
}

static struct value value_at(const struct event *event, size_t column) {
    struct bytes in = bytes_of(row_column(event->after, column));
    return value_read(&in);
}

/* A value as Kafka Connect's default converter writes it into a header: its JSON without quotes. */
static void put_plain(struct buffer *out, const struct event *event, const char *name) {
    size_t column = index_of(event, name);
    struct value value = value_at(event, column);
    struct buffer text = {0};
    if (value.tag == VALUE_NULL)
        return;
    encode_value(&(struct json_writer){.out = &text},
                 field_of_column(&event->relation->columns[column]), value);
    char *room = buffer_reserve(out, text.size);
    if (text.data[0] == '"')
        out->size += json_unescape((struct slice){text.data + 1, text.size - 2}, room);
    else
        buffer_put(out, text.data, text.size);
    buffer_free(&text);
}

static bool is_topic_name(struct buffer *topic) {
    const char *text = buffer_text(topic);
    return topic->size <= MOST_TOPIC_BYTES && strcmp(text, ".") != 0 && strcmp(text, "..") != 0 &&
           strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") ==
               topic->size;
}

struct error *outbox_route(struct outbox *outbox, const cJSON *settings,
                           const struct event *event) {
    TRY(check_columns(settings, event->relation));
    const char *form = config_text(settings, "topic"), *hole = strstr(form, PLACEHOLDER);
    struct buffer *topic = &outbox->topic;
    buffer_clear(topic);
    buffer_put(topic, form, hole ? (size_t)(hole - form) : strlen(form));
    size_t start = topic->size;
    if (hole)
        put_plain(topic, event, config_text(settings, "route_by"));
    bool is_routed = !hole || topic->size > start;
    buffer_put_text(topic, hole ? hole + strlen(PLACEHOLDER) : "");
    if (is_routed && is_topic_name(topic))
        return NULL;
    struct buffer row = {0};
    event_describe(&row, event);
    struct error *error =
        error_new(ERROR_INVALID,
                  "outbox: %s names no topic: its %s must be letters, digits, and . _ -, for a "
                  "name of at most %d bytes",
                  buffer_text(&row), config_text(settings, "route_by"), MOST_TOPIC_BYTES);
    buffer_free(&row);
    return error;
}

/* NULL is written as JSON too, so no row makes a tombstone. */
static void put_column(struct buffer *out, const struct layout *layout, const struct event *event,
                       size_t column) {
    struct json_writer json = {.out = out};
    struct value value = value_at(event, column);
    if (layout->publisher->schemas) {
        json_open(&json, '{');
        JSON_KEY(&json, "schema");
        field_write_schema(&json, layout->fields[column], NULL);
        JSON_KEY(&json, "payload");
    }
    encode_value(&json, layout->fields[column], value);
    if (layout->publisher->schemas)
        json_close(&json, '}');
}

static bool is_json(struct value value) {
    if (value.tag != VALUE_TEXT)
        return value.tag == VALUE_JSON;
    struct json_reader reader;
    enum json_token token;
    json_reader_init(&reader, value.bytes);
    while ((token = json_read(&reader)) != JSON_END && token != JSON_FAILED)
        continue;
    return token == JSON_END;
}

static struct header header_of(struct buffer *text, const char *name, const struct event *event,
                               const char *column) {
    buffer_clear(text);
    put_plain(text, event, column);
    return (struct header){name, buffer_slice(text)};
}

struct error *outbox_compose(struct outbox *outbox, const cJSON *settings, struct layout *layout,
                             const struct event *event, struct outgoing *message) {
    TRY(outbox_route(outbox, settings, event));
    layout_fit(layout, (struct slice){0}, event->after);
    buffer_clear(&outbox->key);
    buffer_clear(&outbox->value);
    put_column(&outbox->key, layout, event, index_of(event, config_text(settings, "key")));
    size_t column = index_of(event, config_text(settings, "payload"));
    struct value payload = value_at(event, column);
    if (config_flag(settings, "expand_json") && is_json(payload))
        buffer_put(&outbox->value, payload.bytes.data, payload.bytes.size);
    else
        put_column(&outbox->value, layout, event, column);

    *message = (struct outgoing){
        .topic = buffer_text(&outbox->topic),
        .key = buffer_slice(&outbox->key),
        .value = buffer_slice(&outbox->value),
        .headers = {header_of(&outbox->headers[0], "id", event, config_text(settings, "id"))},
    };
    size_t count = 1;
    CONFIG_EACH (header, config_get(settings, "headers")) {
        message->headers[count] =
            header_of(&outbox->headers[count], header->string, event, header->valuestring);
        count++;
    }
    return NULL;
}

void outbox_free(struct outbox *outbox) {
    buffer_free(&outbox->topic);
    buffer_free(&outbox->key);
    buffer_free(&outbox->value);
    for (size_t i = 0; i < OUTGOING_HEADERS; i++)
        buffer_free(&outbox->headers[i]);
}
