/* An entry's settings, as the manifest loader leaves them: checked against the kind's schema, with
 * defaults filled in, secrets read, paths absolute, references as full ids, durations in
 * milliseconds and sizes in bytes. They never change, so any thread may read them. A setting that
 * is absent reads as NULL, 0 or false. A free-form `config` is a string of JSON text. */
#pragma once

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline const cJSON *config_get(const cJSON *config, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(config, name);
}

static inline const char *config_text(const cJSON *config, const char *name) {
    return cJSON_GetStringValue(config_get(config, name));
}

static inline int64_t config_integer(const cJSON *config, const char *name) {
    const cJSON *value = config_get(config, name);
    bool fits =
        cJSON_IsNumber(value) && value->valuedouble >= -0x1p63 && value->valuedouble < 0x1p63;
    return fits ? (int64_t)value->valuedouble : 0;
}

static inline bool config_flag(const cJSON *config, const char *name) {
    return cJSON_IsTrue(config_get(config, name));
}

/* Each item of a list or map, which may be NULL. A map item's key is `item->string`. */
#define CONFIG_EACH(item, container)                                                               \
    for (const cJSON *(item) = (container) ? (container)->child : NULL; (item);                    \
         (item) = (item)->next)

/* Whether a list, which may be NULL, has this string. */
static inline bool config_includes(const cJSON *list, const char *text) {
    CONFIG_EACH (item, list) {
        if (cJSON_IsString(item) && strcmp(item->valuestring, text) == 0)
            return true;
    }
    return false;
}
