/* Scans a table that has no key. Its rows cannot be told apart, so they are all read at one
 * instant, at the database's speed, into a file. The subscription is held at that instant while it
 * gets them from there.
 *
 *   file     = for each chunk: 4-byte size, the chunk as a journal stores it
 *   bookmark = BOOKMARK_FILE, varint sequence, sized file name, varint definition signature,
 *              varint file size, varint offset of a chunk, varint rows given of that chunk
 *
 * A scan has a lock on its file while it uses it, which keeps scan_file_sweep away. */
#include "pipeline/source/scan_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "pipeline/event/mask.h"
#include "pipeline/source/scan_pool.h"
#include "runtime/base/fault.h"
#include "runtime/base/file.h"
#include "runtime/entry/host.h"

#define UNFINISHED ".part"

enum { NAME_BYTES = 16, NAME_DIGITS = 2 * NAME_BYTES, SIZE_BYTES = 4, UNUSED_S = 24 * 3600 };

struct file_bookmark {
    uint64_t sequence; /* where the subscription is held */
    char name[NAME_DIGITS + 1];
    uint64_t signature;
    uint64_t size;
    uint64_t offset;
    uint64_t given;
};

/* The state of one such scan. It has at most one task at a time. If the scan pauses during a task,
 * `scan` is set to NULL and the task frees this when it ends. */
struct table_file {
    struct scan_task task;
    struct scan *scan; /* NULL once it is not wanted */
    bool has_task;
    struct error *error;
    enum { UNWRITTEN, WRITTEN, SEQUENCED, IN_BOOKMARK } stage;
    struct file_bookmark mark;
    char *path;
    int fd;
    struct codec codec;
    struct buffer packed;
    struct scan_read read;

    /* These are used while the file is written, and while its instant is looked for in the
     * journal. */
    struct chunk_builder builder;
    struct event row;
    struct buffer masked;
    uint64_t chunk_rows;
    uint64_t high;
    struct scan_follower search;

    struct chunk *loaded; /* the chunk at `mark.offset` */
    uint64_t loaded_end;
    struct chunk_cursor rest;
};

static char *folder_of(const struct source *source) {
    return text_format("%s/backfills/%s", host_state_dir(), source->entry->id);
}

static char *path_of(const struct source *source, const char *name) {
    char *folder = folder_of(source);
    char *path = text_format("%s/%s", folder, name);
    free(folder);
    return path;
}

static bool read_bookmark(struct slice bookmark, struct file_bookmark *mark) {
    struct bytes in = bytes_of(bookmark);
    bool is_ours = bytes_u8(&in) == BOOKMARK_FILE;
    *mark = (struct file_bookmark){.sequence = bytes_varint(&in)};
    struct slice name = bytes_sized(&in);
    memcpy(mark->name, name.data, MIN(name.size, NAME_DIGITS));
    mark->signature = bytes_varint(&in);
    mark->size = bytes_varint(&in);
    mark->offset = bytes_varint(&in);
    mark->given = bytes_varint(&in);
    return is_ours && !in.failed && strspn(mark->name, "0123456789abcdef") == NAME_DIGITS;
}

static void write_bookmark(const struct file_bookmark *mark, struct buffer *out) {
    buffer_clear(out);
    buffer_put_byte(out, BOOKMARK_FILE);
    bytes_put_varint(out, mark->sequence);
    bytes_put_sized(out, slice_of(mark->name));
    bytes_put_varint(out, mark->signature);
    bytes_put_varint(out, mark->size);
    bytes_put_varint(out, mark->offset);
    bytes_put_varint(out, mark->given);
}

uint64_t scan_file_limit(struct slice bookmark) {
    struct file_bookmark mark;
    return read_bookmark(bookmark, &mark) ? mark.sequence : UINT64_MAX;
}

/* Removing a large file takes time, so the source's disk thread does it. */
struct removal {
    struct source_job job;
    char *path;
};

static struct error *remove_file(struct source_job *job) {
    unlink(CONTAINER_OF(job, struct removal, job)->path);
    return NULL;
}

/* Removes the files that a crash left unfinished, and those that no scan has used for a day. If a
 * subscription comes back for one after all, it begins the table again. */
static struct error *remove_abandoned(struct source_job *job) {
    DIR *folder = opendir(CONTAINER_OF(job, struct removal, job)->path);
    if (!folder)
        return NULL;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            continue;
        struct stat file;
        if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
            (strstr(entry->d_name, UNFINISHED) || file.st_mtime < time(NULL) - UNUSED_S))
            unlinkat(dirfd(folder), entry->d_name, 0);
        close(fd);
    }
    closedir(folder);
    return NULL;
}

static void on_removed(struct source_job *job, struct error *error) {
    struct removal *removal = CONTAINER_OF(job, struct removal, job);
    error_free(error);
    free(removal->path);
    free(removal);
}

/* Takes `path`. */
static void submit_removal(struct source *source, struct error *(*work)(struct source_job *job),
                           char *path) {
    struct removal *removal = memory_alloc(sizeof *removal);
    *removal = (struct removal){{.work = work, .done = on_removed}, path};
    if (!source->stopping)
        source_submit(source, source->disk_worker, &removal->job);
    else /* it may have closed already, and takes no more jobs */
        on_removed(&removal->job, work(&removal->job));
}

void scan_file_sweep(void *data) {
    struct source *source = data;
    submit_removal(source, remove_abandoned, folder_of(source));
}

void scan_file_discard(struct source *source, struct slice bookmark) {
    struct file_bookmark mark;
    if (read_bookmark(bookmark, &mark))
        submit_removal(source, remove_file, path_of(source, mark.name));
}

/* From here to load_chunk, the code runs on a scan thread. */

static struct error *write_chunk(struct table_file *file) {
    if (FAULT(scan_file_write)) {
        errno = ENOSPC;
        return error_from_errno("cannot write %s", file->path);
    }
    struct chunk *chunk = chunk_finish(&file->builder, 0);
    struct buffer *packed = &file->packed;
    buffer_clear(packed);
    bytes_put_fixed(packed, 0, SIZE_BYTES);
    chunk_pack(&file->codec, chunk, packed);
    chunk_release(chunk);
    uint32_t size = htobe32((uint32_t)(packed->size - SIZE_BYTES));
    memcpy(packed->data, &size, SIZE_BYTES);
    file->mark.size += packed->size;
    return file_write_all(file->fd, buffer_slice(packed))
               ? NULL
               : error_from_errno("cannot write %s", file->path);
}

static struct error *put_row(struct scan_read *read, struct slice row) {
    struct table_file *file = CONTAINER_OF(read, struct table_file, read);
    const struct chunk *chunk = &file->builder.chunk;
    file->row.transaction.position = read->position;
    if (!chunk->count)
        chunk_put_transaction(&file->builder, &file->row.transaction, file->row.ordinal);
    file->row.after = row;
    file->row.is_spent = read->row_is_spent;
    mask_event(&file->row, &file->masked);
    chunk_put_event(&file->builder, &file->row);
    file->row.ordinal++;
    bool is_full = chunk->records.size >= CHUNK_BYTES || chunk->count >= file->chunk_rows;
    return is_full ? write_chunk(file) : NULL;
}

static struct error *fill_file(struct table_file *file, struct source *source, void **session,
                               const char *folder, const char *unfinished) {
    TRY(file_make_folders(folder, 0700));
    file->fd = open(unfinished, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->fd < 0 || flock(file->fd, LOCK_SH) != 0)
        return error_from_errno("cannot create %s", unfinished);
    TRY(source->driver->scans->read(source->self, session, &file->read));
    if (file->builder.chunk.count)
        TRY(write_chunk(file));
    int folder_fd = open(folder, O_RDONLY | O_CLOEXEC);
    bool is_synced = folder_fd >= 0 && fdatasync(file->fd) == 0 &&
                     rename(unfinished, file->path) == 0 && fsync(folder_fd) == 0;
    struct error *error = is_synced ? NULL : error_from_errno("cannot sync %s", file->path);
    if (folder_fd >= 0)
        close(folder_fd);
    return error;
}

static struct error *write_file(struct scan_task *task, struct source *source, void **session,
                                const struct interrupt *interrupt) {
    struct table_file *file = CONTAINER_OF(task, struct table_file, task);
    char *folder = folder_of(source), *unfinished = text_format("%s" UNFINISHED, file->path);
    file->read.interrupt = interrupt;
    struct error *error = fill_file(file, source, session, folder, unfinished);
    if (error)
        unlink(unfinished);
    if (file->read.plan)
        source->driver->scans->free_plan(file->read.plan);
    free(unfinished);
    free(folder);
    return error;
}

static struct relation *find_relation(void *data, uint64_t id) {
    struct relation *relation = data;
    return relation->id == id ? relation : NULL;
}

static bool read_at(struct table_file *file, uint64_t offset, size_t size) {
    buffer_clear(&file->packed);
    if (offset + size > file->mark.size)
        return false;
    char *bytes = buffer_reserve(&file->packed, size);
    for (size_t *got = &file->packed.size; *got < size;) {
        ssize_t more = pread(file->fd, bytes + *got, size - *got, (off_t)(offset + *got));
        if (more <= 0)
            return false;
        *got += (size_t)more;
    }
    return true;
}

static bool unpack_chunk(struct table_file *file) {
    uint64_t start = file->mark.offset + SIZE_BYTES, unused;
    if (!read_at(file, file->mark.offset, SIZE_BYTES))
        return false;
    struct bytes header = bytes_of(buffer_slice(&file->packed));
    uint32_t size = bytes_u32(&header);
    file->loaded_end = start + size;
    return read_at(file, start, size) &&
           chunk_unpack(&file->codec, buffer_slice(&file->packed), find_relation,
                        file->read.relation, &file->builder, &unused);
}

static struct error *load_chunk(struct scan_task *task, struct source *source, void **session,
                                const struct interrupt *interrupt) {
    (void)source;
    (void)session;
    (void)interrupt;
    struct table_file *file = CONTAINER_OF(task, struct table_file, task);
    if (FAULT(scan_range))
        return error_new(ERROR_UNAVAILABLE, "fault point scan_range");
    if (file->fd < 0) {
        file->fd = open(file->path, O_RDONLY | O_CLOEXEC);
        if (file->fd < 0 || flock(file->fd, LOCK_SH) != 0)
            return errno == ENOENT ? scan_reordered()
                                   : error_from_errno("cannot open %s", file->path);
    }
    futimens(file->fd, NULL);
    if (!unpack_chunk(file))
        return scan_reordered();
    file->loaded = chunk_finish(&file->builder, file->mark.sequence);
    chunk_cursor_init(&file->rest, file->loaded);
    for (uint64_t i = 0; i < file->mark.given; i++)
        chunk_next(&file->rest);
    return NULL;
}

static void free_file(struct source *source, struct table_file *file) {
    if (file->fd >= 0)
        close(file->fd);
    if (file->stage != IN_BOOKMARK)
        submit_removal(source, remove_file, text_copy(file->path));
    scan_free_read(&file->read);
    chunk_builder_free(&file->builder);
    chunk_release(file->loaded);
    codec_free(&file->codec);
    buffer_free(&file->packed);
    buffer_free(&file->masked);
    error_free(file->error);
    free(file->path);
    free(file);
}

static void on_task_done(struct scan_task *task, struct source *source, struct error *error) {
    struct table_file *file = CONTAINER_OF(task, struct table_file, task);
    scan_pool_count(source,
                    (int64_t)(file->loaded ? file->loaded->count : 0) - (int64_t)task->rows);
    file->has_task = false;
    file->error = error;
    if (!file->scan) {
        free_file(source, file);
        return;
    }
    if (file->stage == UNWRITTEN && !error)
        file->stage = WRITTEN;
    if (file->stage == UNWRITTEN)
        file->scan->limit = UINT64_MAX;
    loop_post(&file->scan->woken);
}

/* The read is about to start, so its instant will be at or after the journal's present head. The
 * subscription is held at that head until find_instant knows the exact sequence. */
static void hold_subscription(struct scan_task *task) {
    struct table_file *file = CONTAINER_OF(task, struct table_file, task);
    if (file->scan)
        file->read.needed = file->scan->limit = source_head(file->scan->source);
}

static void submit(struct table_file *file, struct scan_task task) {
    file->task = task;
    file->task.done = on_task_done;
    file->has_task = true;
    scan_pool_submit(file->scan->source, &file->task);
}

/* Finds the sequence at which the file's rows equal the table. That is just before the first
 * transaction on the table that the read does not reflect, or the high watermark if there is
 * none. */
static struct error *find_instant(struct scan *scan, struct table_file *file) {
    if (!scan_find_high(scan, file->read.position, &file->high))
        return NULL;
    if (!file->search.reader)
        TRY(scan_follow(scan, (struct read_point){file->read.needed, file->read.position},
                        &file->search));
    const struct event *lacked = scan_follow_next(&file->search, file->high);
    if (!lacked && !scan_followed(&file->search, file->high))
        return error_copy(reader_error(file->search.reader));
    if (lacked && lacked->op == OP_GAP)
        return scan_reordered();
    scan->limit = lacked ? lacked->sequence - lacked->ordinal - 1 : file->high;
    file->mark.sequence = scan->limit;
    file->stage = SEQUENCED;
    scan_unfollow(&file->search);
    loop_post(&scan->woken);
    return NULL;
}

static void load_ahead(struct table_file *file) {
    if (!file->has_task && !file->loaded && file->mark.offset < file->mark.size)
        submit(file, (struct scan_task){.work = load_chunk, .rows = file->chunk_rows});
}

static struct chunk *take_rows(struct table_file *file, size_t most) {
    struct chunk_builder builder = {0};
    const struct event *row = &file->rest.event;
    while (builder.chunk.count < most && chunk_next(&file->rest)) {
        if (!builder.chunk.count)
            chunk_put_transaction(&builder, &row->transaction, row->ordinal);
        chunk_put_event(&builder, row);
    }
    file->mark.given += builder.chunk.count;
    if (!bytes_left(&file->rest.in)) {
        chunk_release(file->loaded);
        file->loaded = NULL;
        file->mark.offset = file->loaded_end;
        file->mark.given = 0;
    }
    return chunk_finish(&builder, file->mark.sequence);
}

/* The first chunk is empty, so that the bookmark is stored before any row is seen. */
static enum scan_result give_chunk(struct scan *scan, struct table_file *file,
                                   struct scan_rows *rows) {
    if (file->stage == SEQUENCED) {
        file->stage = IN_BOOKMARK;
        rows->chunk = chunk_finish(&file->builder, scan->sequence);
    } else if (file->loaded) {
        rows->chunk = take_rows(file, scan->most_rows);
    } else {
        load_ahead(file);
        return file->has_task ? SCAN_WAIT : SCAN_DONE;
    }
    write_bookmark(&file->mark, &scan->bookmark);
    load_ahead(file);
    return SCAN_ROWS;
}

static enum scan_result next(struct scan *scan, struct scan_rows *rows) {
    struct table_file *file = scan->state;
    if (file->has_task)
        return SCAN_WAIT;
    if (!file->error && file->stage == WRITTEN)
        file->error = find_instant(scan, file);
    if (file->error)
        return scan_fail(scan, error_copy(file->error));
    if (file->stage == UNWRITTEN && scan->source->entry->state != ENTRY_RUNNING)
        return scan_retry(scan, "the source to run");
    if (file->stage == UNWRITTEN)
        submit(file, (struct scan_task){
                         .starting = hold_subscription, .work = write_file, .is_long = true});
    if (file->stage < SEQUENCED || scan->sequence < file->mark.sequence)
        return SCAN_WAIT;
    if (scan->sequence > file->mark.sequence)
        return scan_fail(scan, scan_reordered());
    return give_chunk(scan, file, rows);
}

/* A hash of the table's whole definition. A file that was written under another cannot be used: its
 * columns may differ, and it may hold values that are masked now. */
static uint64_t definition_signature(const struct relation *relation) {
    struct buffer encoded = {0};
    relation_encode(relation, &encoded);
    uint64_t signature = slice_hash(buffer_slice(&encoded));
    buffer_free(&encoded);
    return signature;
}

static bool start(struct scan *scan) {
    struct file_bookmark mark = {.signature = definition_signature(scan->relation)};
    uint64_t signature = mark.signature;
    if (!scan->bookmark.size) {
        struct buffer name = {0};
        buffer_put_random_hex(&name, NAME_BYTES);
        memcpy(mark.name, name.data, NAME_DIGITS);
        buffer_free(&name);
    } else if (!read_bookmark(buffer_slice(&scan->bookmark), &mark)) {
        return false;
    } else if (mark.signature != signature) {
        scan_file_discard(scan->source, buffer_slice(&scan->bookmark));
        return false;
    }
    struct table_file *file = scan->state = memory_alloc(sizeof *file);
    *file = (struct table_file){
        .scan = scan,
        .stage = scan->bookmark.size ? IN_BOOKMARK : UNWRITTEN,
        .mark = mark,
        .path = path_of(scan->source, mark.name),
        .fd = -1,
        .read = {.extent = SCAN_WHOLE, .row = put_row},
        .row = {.op = OP_SNAPSHOT,
                .relation = scan->relation,
                .transaction.time_us = scan_unique_time()},
        .chunk_rows = MIN(CHUNK_BYTES, scan_pool_burst(scan->source)),
        .high = UINT64_MAX,
    };
    scan_init_read(scan, &file->read);
    return true;
}

/* Implements `pause` by dropping all state. `start` makes it again from the bookmark. */
static void leave_file(struct scan *scan) {
    struct table_file *file = scan->state;
    scan->state = NULL;
    scan->limit = scan_file_limit(buffer_slice(&scan->bookmark));
    scan_unfollow(&file->search);
    file->scan = NULL;
    if (!file->has_task || scan_pool_cancel(&file->task))
        free_file(scan->source, file);
}

const struct scan_method scan_by_file = {start, next, leave_file, leave_file, NULL};
