#include "runtime/host/last_manifest.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/json/parser.h"

/* Gives the next run the memory file's descriptor. */
static const char DESCRIPTOR_VARIABLE[] = "MOONTAIL_LAST_MANIFEST";

enum { MOST_BYTES = 1 << 30 };

static int memory_file = -1;

void last_manifest_open(bool has_restarted) {
    const char *inherited = has_restarted ? getenv(DESCRIPTOR_VARIABLE) : NULL;
    memory_file =
        inherited ? (int)strtol(inherited, NULL, 10) : memfd_create("manifest", MFD_CLOEXEC);
    char *descriptor = text_format("%d", memory_file);
    setenv(DESCRIPTOR_VARIABLE, descriptor, true);
    free(descriptor);
}

cJSON *last_manifest_read(void) {
    char *path = text_format("/proc/self/fd/%d", memory_file);
    struct buffer text = {0};
    cJSON *manifest = NULL;
    struct error *error = file_read(path, MOST_BYTES, &text);
    error_free(error ? error : json_parse(buffer_slice(&text), &manifest));
    buffer_free(&text);
    free(path);
    return manifest;
}

/* A write that fails or is cut short leaves no JSON, and so nothing to fall back on. */
void last_manifest_keep(const cJSON *settings, const cJSON *entries) {
    cJSON *manifest = cJSON_Duplicate(settings, true);
    cJSON_AddItemToObject(manifest, "entries", cJSON_Duplicate(entries, true));
    struct buffer text = {0};
    json_tree(&(struct json_writer){.out = &text}, manifest);
    if (ftruncate(memory_file, 0) == 0 && lseek(memory_file, 0, SEEK_SET) == 0)
        file_write_all(memory_file, buffer_slice(&text));
    buffer_free(&text);
    cJSON_Delete(manifest);
}

void last_manifest_pass_on(void) {
    fcntl(memory_file, F_SETFD, 0);
}
