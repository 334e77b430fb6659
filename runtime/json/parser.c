#include "runtime/json/parser.h"

#include <math.h>

#include "runtime/json/reader.h"

/* cJSON frees with free(), so the host's allocator can make its items. */
static cJSON *create_item(int type, char *text) {
    cJSON *item = memory_alloc(sizeof *item);
    item->type = type;
    item->valuestring = text;
    return item;
}

/* The string that was just read, or NULL if it holds a NUL. */
static char *copy_string(const struct json_reader *reader) {
    char *text = memory_alloc(reader->text.size + 1);
    size_t size = json_unescape(reader->text, text);
    if (strlen(text) == size)
        return text;
    free(text);
    return NULL;
}

static cJSON *create_string(const struct json_reader *reader) {
    char *text = copy_string(reader);
    if (text)
        return create_item(cJSON_String, text);
    return create_item(cJSON_Raw, text_copy_n(reader->text.data - 1, reader->text.size + 2));
}

static cJSON *create_value(const struct json_reader *reader, enum json_token token) {
    static const int types[] = {[JSON_NULL] = cJSON_NULL,
                                [JSON_FALSE] = cJSON_False,
                                [JSON_TRUE] = cJSON_True,
                                [JSON_ARRAY] = cJSON_Array,
                                [JSON_OBJECT] = cJSON_Object};
    if (token == JSON_STRING)
        return create_string(reader);
    if (token != JSON_NUMBER)
        return create_item(types[token], NULL);
    cJSON *item = create_item(cJSON_Number, text_copy_n(reader->text.data, reader->text.size));
    cJSON_SetNumberHelper(item, strtod(item->valuestring, NULL));
    return item;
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
        item->string = name;
        cJSON_AddItemToArray(parent, item);
        if (token == JSON_ARRAY || token == JSON_OBJECT)
            TRY(read_members(reader, item));
    }
}

struct error *json_parse(struct slice text, cJSON **tree) {
    *tree = NULL;
    if (text.size > JSON_MAX_SIZE)
        return error_new(ERROR_INVALID, "JSON text is larger than %d MiB", JSON_MAX_SIZE >> 20);
    struct json_reader reader;
    json_reader_init(&reader, slice_without_bom(text));
    cJSON *holder = create_item(cJSON_Array, NULL);
    struct error *error = read_members(&reader, holder);
    if (!error)
        *tree = cJSON_DetachItemFromArray(holder, 0);
    cJSON_Delete(holder);
    return error;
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

bool json_as_integer(const cJSON *item, int64_t *value) {
    if (!cJSON_IsNumber(item))
        return false;
    if (item->valuestring && json_read_integer(slice_of(item->valuestring), value))
        return true;
    if (fabs(item->valuedouble) >= 0x1p53 || item->valuedouble != trunc(item->valuedouble))
        return false;
    *value = (int64_t)item->valuedouble;
    return true;
}

static void write_members(struct json_writer *json, const cJSON *parent) {
    bool is_object = cJSON_IsObject(parent);
    json_open(json, is_object ? '{' : '[');
    for (const cJSON *item = parent->child; item; item = item->next) {
        if (is_object)
            json_key(json, slice_of(item->string));
        json_tree(json, item);
    }
    json_close(json, is_object ? '}' : ']');
}

void json_tree(struct json_writer *json, const cJSON *item) {
    int64_t integer;
    if (!item || cJSON_IsNull(item))
        json_null(json);
    else if (cJSON_IsBool(item))
        json_boolean(json, cJSON_IsTrue(item));
    else if (cJSON_IsString(item))
        json_text(json, item->valuestring);
    else if (item->valuestring)
        json_embed(json, slice_of(item->valuestring));
    else if (json_as_integer(item, &integer))
        json_integer(json, integer);
    else if (cJSON_IsNumber(item))
        json_double(json, item->valuedouble);
    else
        write_members(json, item);
}
