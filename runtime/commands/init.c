#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/embedded.h"
#include "runtime/base/file.h"
#include "runtime/commands/builtin.h"

enum { TOKEN_BYTES = 24 };

struct new_file {
    char *path;
    const char *text;
    mode_t mode;
};

static struct error *write_new(const struct new_file *file) {
    int fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->mode);
    if (fd < 0)
        return error_from_errno("nothing was changed: cannot create %s", file->path);
    bool written = file_write_all(fd, slice_of(file->text));
    if (close(fd) == 0 && written)
        return NULL;
    struct error *error = error_from_errno("cannot write %s", file->path);
    unlink(file->path);
    return error;
}

static struct error *write_all_or_none(const struct new_file *files, size_t count) {
    if (!count)
        return NULL;
    TRY(write_new(files));
    struct error *error = write_all_or_none(files + 1, count - 1);
    if (error)
        unlink(files->path);
    return error;
}

int init_main(const struct invocation *call) {
    const char *slash = strrchr(call->manifest, '/');
    char *folder = text_copy_n(call->manifest, slash ? (size_t)(slash + 1 - call->manifest) : 0);
    struct buffer token = {0};
    buffer_put_random_hex(&token, TOKEN_BYTES);
    buffer_put_byte(&token, '\n');
    struct new_file files[] = {
        {text_copy(call->manifest), embedded_find("runtime/commands/init/moontail.yaml")->data,
         0666},
        {text_format("%smain.lua", folder), embedded_find("runtime/commands/init/main.lua")->data,
         0666},
        {text_format("%soperator.token", folder), buffer_text(&token), 0600},
    };
    struct error *error = slash ? file_make_folders(folder, 0777) : NULL;
    int code = command_exit(error ? error : write_all_or_none(files, COUNT_OF(files)));
    if (code == EXIT_SUCCESS) {
        const char *named = json_get_text(call->params, "config");
        printf("Wrote %s and %s. Next: moontail run%s%s\n"
               "The console will be at http://127.0.0.1:8080/, and its token is in %s.\n",
               files[0].path, files[1].path, named ? " -c " : "", named ? named : "",
               files[2].path);
    }
    for (size_t i = 0; i < COUNT_OF(files); i++)
        free(files[i].path);
    buffer_free(&token);
    free(folder);
    return code;
}
