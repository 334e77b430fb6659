#include "pipeline/sqlite/source.h"

#include "data/sqlite/sqlite.h"

struct error *sqlite_source_open(const struct sqlite_source *source, int access,
                                 const struct interrupt *interrupt, sqlite3 **handle) {
    TRY(sqlite_open(source->path, access, handle));
    sqlite_set_interrupt(*handle, interrupt);
    return NULL;
}

struct error *sqlite_source_unless_moved(const struct sqlite_source *source, sqlite3 *handle,
                                         struct error *outcome) {
    int moved = false;
    if (handle)
        sqlite3_file_control(handle, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (!moved || (outcome && outcome->kind == ERROR_CANCELED))
        return outcome;
    error_free(outcome);
    return capture_gap("%s was moved, deleted or replaced while it was open; restart the host",
                       source->path);
}
