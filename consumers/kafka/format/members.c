#include "consumers/kafka/format/members.h"

void members_open(struct members *members, struct slice object) {
    json_reader_init(&members->reader, object.data ? object : slice_of("null"));
    members->reader.problem = NULL;
    json_read(&members->reader);
}

struct slice members_take_value(struct json_reader *reader, enum json_token token) {
    const char *start = reader->at - 1;
    if (token == JSON_STRING)
        start = reader->text.data - 1;
    else if (token == JSON_NUMBER)
        start = reader->text.data;
    else if (token == JSON_NULL || token == JSON_TRUE || token == JSON_FALSE)
        start = reader->at - (token == JSON_FALSE ? 5 : 4);
    else
        for (int depth = reader->depth; token != JSON_FAILED && reader->depth >= depth;)
            token = json_read(reader);
    return token == JSON_FAILED ? (struct slice){0}
                                : (struct slice){start, (size_t)(reader->at - start)};
}

bool members_next(struct members *members) {
    struct json_reader *reader = &members->reader;
    if (reader->problem || json_read(reader) != JSON_NAME)
        return false;
    members->name = reader->text;
    members->value = members_take_value(reader, json_read(reader));
    return members->value.data;
}

struct error *members_pick(struct slice object, const char *const *names, struct slice *values) {
    for (size_t i = 0; names[i]; i++)
        values[i] = (struct slice){0};
    struct members members;
    for (members_open(&members, object); members_next(&members);)
        for (size_t i = 0; names[i] && *members.value.data != 'n'; i++)
            if (*names[i] == *members.name.data && slice_equal(members.name, slice_of(names[i])))
                values[i] = members.value;
    while (!members.reader.problem && json_read(&members.reader) != JSON_END)
        continue;
    return members.reader.problem ? json_reader_error(&members.reader) : NULL;
}

struct slice members_get(struct slice object, const char *name) {
    struct slice value;
    error_free(members_pick(object, (const char *const[]){name, NULL}, &value));
    return value;
}

void members_unescape(struct buffer *out, struct slice text) {
    if (text.size)
        out->size += json_unescape(text, buffer_reserve(out, text.size));
}

struct slice members_unquote(struct slice value) {
    bool is_string = value.size && *value.data == '"';
    return is_string ? (struct slice){value.data + 1, value.size - 2} : (struct slice){0};
}
