#include "runtime/json/parser.h"

#include <float.h>
#include <math.h>

#include "runtime/json/reader.h"

/* The string that was just read, or NULL if it holds a NUL. */
static char *copy_string(const struct json_reader *reader) {
    char *text = memory_alloc(reader->text.size + 1);
    size_t size = json_unescape(reader->text, text);
    if (strlen(text) == size)
        return text;
    free(text);
    return NULL;
}

static cJSON *create_raw(struct slice text) {
    char *copy = text_copy_n(text.data, text.size);
    cJSON *item = cJSON_CreateRaw(copy);
    free(copy);
    return item;
}

static cJSON *create_string(const struct json_reader *reader) {
    char *text = copy_string(reader);
    cJSON *item = text ? cJSON_CreateString(text)
                       : create_raw((struct slice){reader->text.data - 1, reader->text.size + 2});
    free(text);
    return item;
}

/* A plain number if json_tree would write it as the same numeral again. */
static cJSON *create_number(struct slice numeral) {
    int64_t integer;
    if (numeral.size <= DBL_DIG && json_read_integer(numeral, &integer) &&
        (integer || numeral.size == 1))
        return cJSON_CreateNumber((double)integer);
    cJSON *raw = create_raw(numeral), *number = cJSON_CreateNumber(strtod(raw->valuestring, NULL));
    struct buffer written = {0};
    json_tree(&(struct json_writer){.out = &written}, number);
    bool is_exact =
        fabs(number->valuedouble) < 0x1p53 && slice_equal(buffer_slice(&written), numeral);
    buffer_free(&written);
    cJSON_Delete(is_exact ? raw : number);
    return is_exact ? number : raw;
}

static cJSON *create_value(const struct json_reader *reader, enum json_token token) {
    switch (token) {
    case JSON_STRING:
        return create_string(reader);
    case JSON_NUMBER:
        return create_number(reader->text);
    case JSON_ARRAY:
        return cJSON_CreateArray();
    case JSON_OBJECT:
        return cJSON_CreateObject();
    case JSON_NULL:
        return cJSON_CreateNull();
    default:
        return cJSON_CreateBool(token == JSON_TRUE);
    }
}

/* Reads values into `parent`, up to its end. */
static struct error *read_members(struct json_reader *reader, cJSON *parent) {
    for (;;) {
        enum json_token token = json_read(reader);
        char *name = NULL;
        if (token == JSON_NAME) {
            name = copy_string(reader);
            if (!name)
                return error_new(ERROR_INVALID, "a JSON key holds \\u0000, which is not supported");
            token = json_read(reader);
        }
        if (token == JSON_FAILED || token == JSON_CLOSE || token == JSON_END) {
            free(name);
            return token == JSON_FAILED ? json_reader_error(reader) : NULL;
        }
        cJSON *item = create_value(reader, token);
        if (!(name ? cJSON_AddItemToObject(parent, name, item)
                   : cJSON_AddItemToArray(parent, item)))
            abort(); /* out of memory, as in memory.h */
        free(name);
        if (token == JSON_ARRAY || token == JSON_OBJECT)
            TRY(read_members(reader, item));
    }
}

static struct error *parse(struct slice text, cJSON **tree) {
    struct json_reader reader;
    json_reader_init(&reader, slice_without_bom(text));
    cJSON *holder = cJSON_CreateArray();
    struct error *error = read_members(&reader, holder);
    *tree = error ? NULL : cJSON_DetachItemFromArray(holder, 0);
    cJSON_Delete(holder);
    return error;
}

struct error *json_parse(struct slice text, cJSON **tree) {
    *tree = NULL;
    if (text.size > JSON_MAX_SIZE)
        return error_new(ERROR_INVALID, "JSON text is larger than %d MiB", JSON_MAX_SIZE >> 20);
    return parse(text, tree);
}

cJSON *json_parse_own(const char *text) {
    cJSON *tree;
    error_free(parse(slice_of(text ? text : ""), &tree));
    return tree;
}

bool json_well_formed(struct slice text) {
    struct json_reader reader;
    json_reader_init(&reader, text);
    enum json_token token;
    do
        token = json_read(&reader);
    while (token != JSON_END && token != JSON_FAILED);
    return token == JSON_END;
}
