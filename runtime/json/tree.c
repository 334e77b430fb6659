#include "runtime/json/tree.h"

#include <math.h>

#include "runtime/json/reader.h"

static bool is_numeral(const cJSON *item) {
    return cJSON_IsRaw(item) && strspn(item->valuestring, "-0123456789") > 0;
}

bool json_as_double(const cJSON *item, double *value) {
    if (!cJSON_IsNumber(item) && !is_numeral(item))
        return false;
    *value = cJSON_IsNumber(item) ? item->valuedouble : strtod(item->valuestring, NULL);
    return true;
}

bool json_as_integer(const cJSON *item, int64_t *value) {
    if (is_numeral(item) && json_read_integer(slice_of(item->valuestring), value))
        return true;
    double number;
    if (!json_as_double(item, &number) || fabs(number) >= 0x1p53 || number != trunc(number))
        return false;
    *value = (int64_t)number;
    return true;
}

const cJSON *json_get(const cJSON *object, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

const char *json_get_text(const cJSON *object, const char *name) {
    return cJSON_GetStringValue(json_get(object, name));
}

int64_t json_get_integer(const cJSON *object, const char *name) {
    const cJSON *item = json_get(object, name);
    int64_t integer;
    if (json_as_integer(item, &integer))
        return integer;
    double number;
    bool fits = json_as_double(item, &number) && number >= -0x1p63 && number < 0x1p63;
    return fits ? (int64_t)number : 0;
}

bool json_get_flag(const cJSON *object, const char *name) {
    return cJSON_IsTrue(json_get(object, name));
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
    else if (cJSON_IsRaw(item))
        json_embed(json, slice_of(item->valuestring));
    else if (json_as_integer(item, &integer))
        json_integer(json, integer);
    else if (cJSON_IsNumber(item))
        json_double(json, item->valuedouble);
    else
        write_members(json, item);
}
