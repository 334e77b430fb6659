#include "modules/feed/api/input.h"

#include "runtime/json/reader.h"

enum { DEFAULT_LENGTH = 255, MAX_ITEMS = 1000 };

const struct field COLLECTIONS_FIELD = {.name = "collections", .type = FIELD_LIST};
const struct field OPERATIONS_FIELD = {
    .name = "operations", .type = FIELD_LIST, .choices = operation_names};

static struct error *check_choice(const struct field *field, const char *text) {
    struct buffer choices = {0};
    bool found = false;
    for (const char *const *choice = field->choices; *choice; choice++) {
        found |= text && strcmp(*choice, text) == 0;
        buffer_printf(&choices, "%s%s", choices.size ? ", " : "", *choice);
    }
    struct error *error =
        found ? NULL : error_new(ERROR_INVALID, "%s takes: %s", field->name, buffer_text(&choices));
    buffer_free(&choices);
    return error;
}

static struct error *check_text(const struct field *field, const cJSON *value) {
    const char *text = cJSON_GetStringValue(value);
    if (field->choices)
        return check_choice(field, text);
    size_t length = 0, most = field->max_length ? field->max_length : DEFAULT_LENGTH;
    for (const char *at = text; at && *at; at++)
        length += (*at & 0xc0) != 0x80;
    if (!text || length > most || (!length && !field->clearable))
        return error_new(ERROR_INVALID, "%s takes %s of 1 to %zu characters, with no NUL",
                         field->name, field->type == FIELD_LIST ? "strings" : "a string", most);
    return field == &COLLECTIONS_FIELD ? collection_check_name(text) : NULL;
}

static struct error *check_field(const struct field *field, const cJSON *value) {
    if (field->clearable && cJSON_IsNull(value))
        return NULL;
    if (field->type == FIELD_TEXT)
        return check_text(field, value);
    if (field->type == FIELD_FLAG)
        return cJSON_IsBool(value)
                   ? NULL
                   : error_new(ERROR_INVALID, "%s takes true or false", field->name);
    if (field->type == FIELD_OBJECT)
        return cJSON_IsObject(value) ? NULL
                                     : error_new(ERROR_INVALID, "%s takes an object", field->name);
    if (!cJSON_IsArray(value) || cJSON_GetArraySize(value) > MAX_ITEMS)
        return error_new(ERROR_INVALID, "%s takes a list of at most %d", field->name, MAX_ITEMS);
    CONFIG_EACH (item, value) {
        TRY(check_text(field, item));
    }
    return NULL;
}

static struct error *unknown_field(const char *name, const struct field *const *fields) {
    struct buffer known = {0};
    for (; *fields; fields++)
        buffer_printf(&known, "%s%s", known.size ? ", " : "", (*fields)->name);
    struct error *error = error_new(ERROR_INVALID, "\"%s\" is not a field here; the fields are %s",
                                    name, buffer_text(&known));
    buffer_free(&known);
    return error;
}

struct error *input_check_body(const cJSON *body, const struct field *const *fields, bool partial) {
    CONFIG_EACH (value, body) {
        const struct field *const *field = fields;
        while (*field && strcmp((*field)->name, value->string) != 0)
            field++;
        if (!*field)
            return unknown_field(value->string, fields);
        if (config_get(body, value->string) != value)
            return error_new(ERROR_INVALID, "%s is given twice", value->string);
        TRY(check_field(*field, value));
    }
    for (; *fields && !partial; fields++)
        if ((*fields)->required && !config_get(body, (*fields)->name))
            return error_new(ERROR_INVALID, "%s is required", (*fields)->name);
    return NULL;
}

void input_merge(cJSON *settings, const cJSON *changes) {
    CONFIG_EACH (value, changes) {
        cJSON_DeleteItemFromObjectCaseSensitive(settings, value->string);
        cJSON_AddItemToObject(settings, value->string, cJSON_Duplicate(value, true));
    }
}

struct error *input_integer(const struct call *call, const char *name, int64_t min, int64_t max,
                            int64_t *value) {
    const char *text = http_request_query(call->request, name);
    if (!text || (*text && !text[strspn(text, "0123456789")] &&
                  json_read_integer(slice_of(text), value) && *value >= min && *value <= max))
        return NULL;
    return error_new(ERROR_INVALID, "%s takes a whole number from %lld to %lld", name,
                     (long long)min, (long long)max);
}

struct error *input_list(const struct call *call, const struct field *field, cJSON **value) {
    const char *text = http_request_query(call->request, field->name);
    if (!text || !*text)
        return NULL;
    *value = cJSON_CreateArray();
    do {
        text += strspn(text, " ");
        size_t size = strcspn(text, ",");
        char *item = text_copy_n(text, size);
        cJSON_AddItemToArray(*value, cJSON_CreateString(item));
        free(item);
        text += size;
    } while (*text++);
    return check_field(field, *value);
}
