/* Stages SQLite's WAL-reset race, with moontail in each part and a plain connection in the other.
 * A checkpoint that finds a changed header calls xUnfetch before it goes on, which is the very
 * moment at which a commit does the harm. */
#undef NDEBUG
#include <assert.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/store/wal_guard.h"

#define PLAIN "unix"
#define GUARDED NULL

static sqlite3 *writer;
static int (*real_unfetch)(sqlite3_file *, sqlite3_int64, void *);
static int interruptions;

static void run(sqlite3 *handle, const char *sql) {
    int result = sqlite3_exec(handle, sql, NULL, NULL, NULL);
    assert(result == SQLITE_OK);
}

static sqlite3 *open_with(const char *path, const char *vfs) {
    sqlite3 *handle;
    int result = sqlite3_open_v2(path, &handle, SQLITE_OPEN_READWRITE, vfs);
    assert(result == SQLITE_OK);
    run(handle, "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF");
    return handle;
}

static int commit_meanwhile(sqlite3_file *file, sqlite3_int64 offset, void *page) {
    interruptions++;
    run(writer, "INSERT INTO filler VALUES (0)");
    return real_unfetch(file, offset, page);
}

static void checkpoint_with_interruption(sqlite3 *handle) {
    sqlite3_file *file;
    sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    const sqlite3_io_methods *original = file->pMethods;
    sqlite3_io_methods methods = *original;
    real_unfetch = methods.xUnfetch;
    methods.xUnfetch = commit_meanwhile;
    file->pMethods = &methods;
    interruptions = 0;
    sqlite3_wal_checkpoint(handle, "main");
    assert(interruptions == 1);
    file->pMethods = original;
}

static int note_row(void *rows, int count, char **values, char **names) {
    (void)count, (void)values, (void)names;
    ++*(int *)rows;
    return 0;
}

static int rows_after_race(const char *checkpointer_vfs, const char *writer_vfs) {
    char path[] = "/tmp/moontail-wal-test-XXXXXX";
    close(mkstemp(path));
    writer = open_with(path, writer_vfs);
    run(writer, "CREATE TABLE precious (v); CREATE TABLE filler (v)");
    sqlite3 *checkpointer = open_with(path, checkpointer_vfs);
    run(writer, "INSERT INTO filler VALUES (randomblob(100000)); PRAGMA wal_checkpoint");
    checkpoint_with_interruption(checkpointer);
    run(writer, "INSERT INTO precious VALUES (1)");
    run(writer, "UPDATE filler SET v = randomblob(300000); PRAGMA wal_checkpoint(TRUNCATE)");
    sqlite3_close(checkpointer);
    sqlite3_close(writer);

    int rows = 0;
    sqlite3 *reader = open_with(path, PLAIN);
    sqlite3_exec(reader, "SELECT * FROM precious", note_row, &rows, NULL);
    sqlite3_close(reader);
    unlink(path);
    return rows;
}

int main(void) {
    wal_guard_install();
    printf("without the guard, SQLite %s %s the commit\n", sqlite3_libversion(),
           rows_after_race(PLAIN, PLAIN) ? "keeps" : "loses");
    assert(rows_after_race(GUARDED, PLAIN) == 1);
    assert(rows_after_race(PLAIN, GUARDED) == 1);
    assert(rows_after_race(GUARDED, GUARDED) == 1);
    return 0;
}
