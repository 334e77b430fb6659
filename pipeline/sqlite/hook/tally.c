#include "pipeline/sqlite/hook/tally.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pipeline/sqlite/dbfile.h"
#include "pipeline/sqlite/outbox.h"
#include "runtime/base/file.h"
#include "runtime/entry/host.h"

enum { CHANGE_COUNTER_OFFSET = 24, MOST_PAGE_BYTES = 65536 };

/* The headers of a WAL and of its frames, as SQLite's file format has them. They are big-endian. */
struct wal_header {
    uint32_t magic, format, page_size, checkpoints, salt[2], checksum[2];
};
struct frame_header {
    uint32_t page, size_after_commit, salt[2], checksum[2];
};

static char *tally_path(const char *tag) {
    return text_format("%s/sqlite-%s.tally", host_state_dir(), tag);
}

static char *link_path(const char *tag, sqlite3 *handle) {
    return text_format("%s-moontail-%s", sqlite3_db_filename(handle, "main"), tag);
}

static const char *wal_path(sqlite3 *handle) {
    return sqlite3_filename_wal(sqlite3_db_filename(handle, "main"));
}

static void read_boot(struct tally_record *record) {
    struct buffer id = {0};
    error_free(file_read("/proc/sys/kernel/random/boot_id", sizeof record->boot, &id));
    sqlite3_snprintf(sizeof record->boot, record->boot, "%s", buffer_text(&id));
    buffer_free(&id);
}

/* The next two functions move the record to the last commit, and return how many commits they
 * passed. */

static uint32_t advance_in_wal(struct tally_record *record, int fd) {
    struct wal_header wal = {0};
    struct frame_header frame;
    bool has_header = pread(fd, &wal, sizeof wal, 0) == sizeof wal;
    /* If the WAL has been emptied, the connection that did so may have written to it first. That
     * counts as one commit. */
    uint32_t commits = !has_header && record->counted_to;
    if (wal.salt[0] != record->generation)
        record->counted_to = 0;
    record->generation = wal.salt[0];
    off_t frame_size = (off_t)sizeof frame + be32toh(wal.page_size);
    for (uint32_t i = record->counted_to;
         pread(fd, &frame, sizeof frame, (off_t)sizeof wal + i * frame_size) == sizeof frame &&
         frame.salt[0] == wal.salt[0];
         i++) {
        commits += frame.size_after_commit != 0;
        record->counted_to = frame.size_after_commit ? i + 1 : record->counted_to;
    }
    return commits;
}

static uint32_t advance_in_file(struct tally_record *record, sqlite3 *handle) {
    sqlite3_file *file = dbfile_of(handle);
    uint32_t counter = 0, before = record->counted_to;
    file->pMethods->xRead(file, &counter, sizeof counter, CHANGE_COUNTER_OFFSET);
    record->counted_to = be32toh(counter);
    return record->counted_to - before;
}

/* Whether the last counted frame is incomplete, as it is if a crash came between the writes of its
 * header and its page. This checks the frame's checksum. That continues the previous frame's, and
 * covers the header's first two words and the page, in this machine's byte order. */
static bool is_torn(int fd, uint32_t counted_to) {
    struct wal_header wal = {0};
    struct frame_header frame = {0}, previous = {0};
    if (!counted_to || pread(fd, &wal, sizeof wal, 0) != sizeof wal)
        return false;
    uint32_t page_size = MIN(be32toh(wal.page_size), MOST_PAGE_BYTES);
    off_t frame_size = (off_t)sizeof frame + page_size,
          at = (off_t)sizeof wal + (counted_to - 1) * frame_size;
    uint32_t *words = memory_alloc(MOST_PAGE_BYTES + 2 * sizeof *words);
    bool is_whole = pread(fd, &frame, sizeof frame, at) == sizeof frame &&
                    pread(fd, words + 2, page_size, at + (off_t)sizeof frame) == page_size &&
                    (counted_to == 1 || pread(fd, &previous, sizeof previous, at - frame_size) > 0);
    memcpy(words, &frame, 2 * sizeof *words);
    const uint32_t *start = counted_to == 1 ? wal.checksum : previous.checksum;
    uint32_t first = be32toh(start[0]), second = be32toh(start[1]);
    for (size_t i = 0; i < page_size / sizeof *words + 2; i += 2) {
        first += words[i] + second;
        second += words[i + 1] + first;
    }
    free(words);
    return !is_whole || first != be32toh(frame.checksum[0]) || second != be32toh(frame.checksum[1]);
}

/* Whether another program has written since the WAL that the hard link keeps was deleted. Its new
 * WAL is then either still there, or has been checkpointed, which makes the database file newer. */
static bool has_later_wal(sqlite3 *handle, int kept_fd) {
    struct stat kept = {0}, wal = {0}, file = {0};
    fstat(kept_fd, &kept);
    stat(wal_path(handle), &wal);
    stat(sqlite3_db_filename(handle, "main"), &file);
    if (wal.st_ino == kept.st_ino)
        return false;
    return wal.st_size > 0 || file.st_mtim.tv_sec > kept.st_ctim.tv_sec ||
           (file.st_mtim.tv_sec == kept.st_ctim.tv_sec &&
            file.st_mtim.tv_nsec > kept.st_ctim.tv_nsec);
}

/* Some file systems have no hard links. A WAL that has gone from one of those counts as emptied. */
static bool exceeds_in_wal(struct tally_record *record, const char *tag, sqlite3 *handle) {
    char *link = link_path(tag, handle);
    int fd = open(access(link, F_OK) == 0 ? link : wal_path(handle), O_RDONLY | O_CLOEXEC);
    free(link);
    if (fd < 0)
        return true;
    uint32_t commits = advance_in_wal(record, fd);
    bool exceeds =
        commits > record->begun + is_torn(fd, record->counted_to) || has_later_wal(handle, fd);
    close(fd);
    return exceeds;
}

enum tally_verdict tally_compare(const char *tag, sqlite3 *handle) {
    char *path = tally_path(tag);
    struct buffer stored = {0};
    struct tally_record record = {0}, now = {0};
    error_free(file_read(path, sizeof record, &stored));
    if (stored.size == sizeof record)
        memcpy(&record, stored.data, sizeof record);
    buffer_free(&stored);
    free(path);
    read_boot(&now);
    if (!*record.boot)
        return TALLY_FITS;
    if (memcmp(record.boot, now.boot, sizeof now.boot) != 0)
        return TALLY_LOST;
    int64_t end = INT64_MAX;
    error_free(outbox_end(handle, tag, &end));
    record.begun -= record.outbox_row && record.outbox_row >= end;
    bool exceeds = record.is_wal ? exceeds_in_wal(&record, tag, handle)
                                 : advance_in_file(&record, handle) > record.begun;
    return exceeds ? TALLY_EXCEEDED : TALLY_FITS;
}

static void advance(const struct tally *tally, struct tally_record *record, sqlite3 *handle) {
    if (record->is_wal)
        advance_in_wal(record, tally->wal_fd);
    else
        advance_in_file(record, handle);
    record->begun = 0;
    record->outbox_row = 0;
}

static struct error *save(const struct tally *tally) {
    bool is_saved = pwrite(tally->fd, &tally->record, sizeof tally->record, 0) > 0;
    return is_saved ? NULL : error_from_errno("cannot write %s", tally->path);
}

struct error *tally_open(struct tally *tally, const char *tag, sqlite3 *handle) {
    tally_close(tally);
    tally->path = tally_path(tag);
    tally->link = link_path(tag, handle);
    tally->fd = open(tally->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    tally->wal_fd = open(wal_path(handle), O_RDONLY | O_CLOEXEC);
    tally->record.is_wal = tally->wal_fd >= 0;
    unlink(tally->link);
    (void)!link(wal_path(handle), tally->link);
    read_boot(&tally->record);
    advance(tally, &tally->record, handle);
    TRY(save(tally));
    TRY(dbfile_sync_path(tally->path));
    return dbfile_sync_path(host_state_dir());
}

/* A tally that could not be saved costs a needless backfill after a crash, and nothing else. */
void tally_begin_commit(struct tally *tally, int64_t outbox_row) {
    tally->record.outbox_row = outbox_row;
    tally->record.begun++;
    if (tally->path)
        error_free(save(tally));
}

struct error *tally_settle(struct tally *tally, const char *tag, sqlite3 *handle,
                           int64_t data_version) {
    if (!tally->path)
        return NULL;
    struct tally_record record = tally->record;
    advance(tally, &record, handle);
    if (memcmp(&record, &tally->record, sizeof record) == 0)
        return NULL;
    int64_t version;
    TRY(query_integer(handle, &version, "PRAGMA main.data_version"));
    if (version != data_version)
        return NULL;
    if (dbfile_in_wal(handle) != record.is_wal)
        return tally_open(tally, tag, handle);
    tally->record = record;
    return save(tally);
}

void tally_close(struct tally *tally) {
    if (!tally->path)
        return;
    unlink(tally->path);
    unlink(tally->link);
    if (tally->fd >= 0)
        close(tally->fd);
    if (tally->wal_fd >= 0)
        close(tally->wal_fd);
    free(tally->path);
    free(tally->link);
    *tally = (struct tally){0};
}
