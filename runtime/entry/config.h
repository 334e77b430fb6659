/* An entry's settings, as the manifest loader leaves them: checked against the kind's schema, with
 * defaults filled in, secrets read, paths absolute, references as full ids, durations in
 * milliseconds and sizes in bytes. They never change, so any thread may read them. A setting that
 * is absent reads as NULL, 0 or false. A free-form `config` is a string of JSON text.
 *
 * tools/names.lua, a part of `./dev lint`, fails on a name here that no schema declares. Other JSON
 * is read with runtime/json/tree.h. */
#pragma once

#include "runtime/json/tree.h"

static inline const cJSON *config_get(const cJSON *config, const char *name) {
    return json_get(config, name);
}

static inline const char *config_text(const cJSON *config, const char *name) {
    return json_get_text(config, name);
}

static inline int64_t config_integer(const cJSON *config, const char *name) {
    return json_get_integer(config, name);
}

static inline bool config_flag(const cJSON *config, const char *name) {
    return json_get_flag(config, name);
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
