#include "server/mcp/tools.h"

#include <curl/curl.h>

#include "runtime/entry/config.h"
#include "server/api/describe.h"

#define ID_IN_PATH "/{id}"

struct error *tools_load(bool allow_delete, cJSON **tools) {
    struct buffer text = {0};
    struct error *error = describe("server.mcp.tools", &text);
    if (!error)
        error = json_parse(buffer_slice(&text), tools);
    buffer_free(&text);
    for (int i = error ? 0 : cJSON_GetArraySize(*tools); i-- > 0;)
        if (!allow_delete && json_get_flag(cJSON_GetArrayItem(*tools, i), "deletes"))
            cJSON_DeleteItemFromArray(*tools, i);
    return error;
}

const cJSON *tool_find(const cJSON *tools, const char *name) {
    CONFIG_EACH (tool, tools) {
        if (strcmp(json_get_text(json_get(tool, "listing"), "name"), name) == 0)
            return tool;
    }
    return NULL;
}

void tools_describe(struct json_writer *json, const cJSON *tools) {
    json_open(json, '[');
    CONFIG_EACH (tool, tools) {
        json_tree(json, json_get(tool, "listing"));
    }
    json_close(json, ']');
}

static void put_escaped(struct buffer *url, char separator, const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    buffer_printf(url, "%c%s", separator, escaped);
    curl_free(escaped);
}

/* Appends an id as one segment of the path. A server decodes a path before it routes it, so even an
 * escaped slash or `..` would lead to another route. Such ids are refused. */
static struct error *put_segment(struct buffer *url, const cJSON *value) {
    const char *text = cJSON_GetStringValue(value);
    if (!text || strpbrk(text, "/\\") || !text[strspn(text, ".")])
        return error_new(ERROR_INVALID, "%s takes the id of a subscription", value->string);
    put_escaped(url, '/', text);
    return NULL;
}

static struct error *put_parameter(struct buffer *url, const cJSON *described, const cJSON *value) {
    int64_t number;
    buffer_printf(url, "%c%s", strchr(buffer_text(url), '?') ? '&' : '?', value->string);
    if (json_as_integer(value, &number)) {
        buffer_printf(url, "=%lld", (long long)number);
    } else if (cJSON_IsBool(value) && strcmp(json_get_text(described, "type"), "boolean") == 0) {
        buffer_printf(url, "=%s", cJSON_IsTrue(value) ? "true" : "false");
    } else if (cJSON_IsString(value)) {
        put_escaped(url, '=', value->valuestring);
    } else if (cJSON_IsArray(value)) {
        CONFIG_EACH (item, value) {
            const char *text = cJSON_GetStringValue(item);
            if (!text || !*text || strchr(text, ','))
                return error_new(ERROR_INVALID, "%s takes names with no comma", value->string);
            put_escaped(url, item == value->child ? '=' : ',', text);
        }
    } else {
        return error_new(ERROR_INVALID, "%s does not fit the tool's input schema", value->string);
    }
    return NULL;
}

/* The host checks the values. */
static struct error *check_names(const cJSON *listing, const cJSON *arguments) {
    const cJSON *schema = json_get(listing, "inputSchema");
    CONFIG_EACH (value, arguments) {
        if (!json_get(json_get(schema, "properties"), value->string))
            return error_new(ERROR_INVALID, "%s has no argument \"%.80s\"",
                             json_get_text(listing, "name"), value->string);
        if (json_get(arguments, value->string) != value)
            return error_new(ERROR_INVALID, "%s is given twice", value->string);
    }
    CONFIG_EACH (name, json_get(schema, "required")) {
        const cJSON *value = json_get(arguments, name->valuestring);
        if (!value || cJSON_IsNull(value))
            return error_new(ERROR_INVALID, "%s is required", name->valuestring);
    }
    return NULL;
}

static struct error *put_path(struct buffer *url, const char *path, const cJSON *id) {
    const char *placeholder = strstr(path, ID_IN_PATH);
    buffer_put(url, path, placeholder ? (size_t)(placeholder - path) : strlen(path));
    if (!placeholder)
        return NULL;
    TRY(put_segment(url, id));
    buffer_put_text(url, placeholder + strlen(ID_IN_PATH));
    return NULL;
}

struct error *tool_prepare(const cJSON *tool, const cJSON *arguments,
                           struct tool_request *request) {
    struct json_writer body = {.out = &request->body};
    bool has_body = json_get_flag(tool, "has_body");
    TRY(check_names(json_get(tool, "listing"), arguments));
    if (json_get_flag(tool, "deletes") && !json_get_flag(arguments, "confirm"))
        return error_new(ERROR_INVALID, "confirm must be true");
    request->method = json_get_text(tool, "method");
    TRY(put_path(&request->url, json_get_text(tool, "path"), json_get(arguments, "id")));
    if (has_body)
        json_open(&body, '{');
    const cJSON *schema = json_get(json_get(tool, "listing"), "inputSchema");
    CONFIG_EACH (described, json_get(schema, "properties")) {
        const cJSON *value = json_get(arguments, described->string);
        if (!value || cJSON_IsNull(value) || strcmp(value->string, "id") == 0 ||
            strcmp(value->string, "confirm") == 0)
            continue;
        if (has_body) {
            json_key(&body, slice_of(value->string));
            json_tree(&body, value);
        } else {
            TRY(put_parameter(&request->url, described, value));
        }
    }
    if (has_body)
        json_close(&body, '}');
    return NULL;
}
