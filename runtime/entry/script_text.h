/* The text by which to tell that one of an entry's scripts was edited. */
#pragma once

#include "runtime/base/file.h"
#include "runtime/entry/config.h"

/* Appends the script at `path`, and then the other Lua files among the entry's `files`. Those are
 * in the order of their paths, and the paths are left out, so that the text is the same wherever
 * the project lies. */
MUST_CHECK static inline struct error *script_text_put(struct buffer *text, const char *path,
                                                       const cJSON *files) {
    TRY(file_read(path, SIZE_MAX, text));
    CONFIG_EACH (file, files) {
        const char *extension = strrchr(file->string, '.');
        if (extension && strcmp(extension, ".lua") == 0 && strcmp(file->string, path) != 0)
            buffer_put_text(text, file->valuestring);
    }
    return NULL;
}
