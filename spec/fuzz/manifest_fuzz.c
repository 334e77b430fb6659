/* Any text as a manifest is either loaded or refused with its problems: the loader never fails. */
#include <stdint.h>
#include <stdio.h>

#include "runtime/manifest/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = text_copy_n((const char *)data, size);
    cJSON *manifest = NULL;
    struct error *error = manifest_load(&(struct manifest_request){.text = text}, &manifest);
    if (error && !error_has_code(error, "BAD_MANIFEST")) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
    error_free(error);
    cJSON_Delete(manifest);
    free(text);
    return 0;
}
