#include <stdio.h>
#include <unistd.h>

#include "runtime/base/embedded.h"
#include "runtime/base/file.h"
#include "runtime/commands/builtin.h"

static struct error *write_new(const char *path, const char *embedded) {
    FILE *file = fopen(path, "wxe");
    if (!file)
        return error_from_errno("nothing was changed: cannot create %s", path);
    bool written = fputs(embedded_find(embedded)->data, file) >= 0;
    if (fclose(file) == 0 && written)
        return NULL;
    struct error *error = error_from_errno("cannot write %s", path);
    unlink(path);
    return error;
}

static struct error *write_project(const char *manifest, const char *script) {
    TRY(write_new(manifest, "runtime/commands/init/moontail.yaml"));
    struct error *error = write_new(script, "runtime/commands/init/main.lua");
    if (error)
        unlink(manifest);
    return error;
}

int init_main(const struct invocation *call) {
    const char *slash = strrchr(call->manifest, '/');
    char *folder = text_copy_n(call->manifest, slash ? (size_t)(slash + 1 - call->manifest) : 0);
    char *script = text_format("%smain.lua", folder);
    struct error *error = slash ? file_make_folders(folder, 0777) : NULL;
    int code = command_exit(error ? error : write_project(call->manifest, script));
    if (code == EXIT_SUCCESS) {
        const char *named = config_text(call->params, "config");
        printf("Wrote %s and %s. Next: moontail run%s%s\n", call->manifest, script,
               named ? " -c " : "", named ? named : "");
    }
    free(script);
    free(folder);
    return code;
}
