/* The file is a sequence of records: a header, and then either a message without its xid or, where
 * the size is 0, a mark. A mark starts a run of messages from one (sub)transaction and describes
 * the run before, so a rollback walks back through the file and needs no memory. */
#include "pipeline/postgres/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "pipeline/event/mask.h"
#include "pipeline/postgres/shapes.h"
#include "runtime/base/fault.h"
#include "runtime/entry/host.h"

struct header {
    uint64_t size;
    uint64_t lsn;
};

struct run {
    int64_t start;
    uint64_t xid;
};

struct pg_spool {
    struct list link;
    uint32_t xid;
    FILE *file;
    int64_t size;
    struct run run;
    struct relations masked; /* with their OIDs as ids; the last of an OID counts */
    struct buffer message;
};

static struct error *failed(void) {
    return error_from_errno("cannot spool a transaction in %s", host_state_dir());
}

struct pg_spool *pg_spool_find(const struct list *spools, uint32_t xid) {
    LIST_EACH (link, spools) {
        struct pg_spool *spool = CONTAINER_OF(link, struct pg_spool, link);
        if (spool->xid == xid)
            return spool;
    }
    return NULL;
}

struct error *pg_spool_create(struct list *spools, uint32_t xid, struct pg_spool **spool) {
    char *path = text_format("%s/spool-XXXXXX", host_state_dir());
    int fd = mkostemp(path, O_CLOEXEC);
    FILE *file = fd >= 0 && unlink(path) == 0 ? fdopen(fd, "w+") : NULL;
    struct error *error = file ? NULL : failed();
    free(path);
    if (error && fd >= 0)
        close(fd);
    TRY(error);
    *spool = memory_alloc(sizeof **spool);
    **spool = (struct pg_spool){.xid = xid, .file = file, .run = {.xid = xid}};
    list_append(spools, &(*spool)->link);
    return NULL;
}

void pg_spool_destroy(struct pg_spool *spool) {
    list_remove(&spool->link);
    fclose(spool->file);
    relations_free(&spool->masked);
    buffer_free(&spool->message);
    free(spool);
}

void pg_spools_destroy(struct list *spools) {
    for (struct list *link; (link = list_pop(spools));)
        pg_spool_destroy(CONTAINER_OF(link, struct pg_spool, link));
}

static bool put(struct pg_spool *spool, const void *data, size_t size) {
    spool->size += (int64_t)size;
    return fwrite_unlocked(data, size, 1, spool->file) == 1;
}

static bool get(struct pg_spool *spool, void *data, size_t size) {
    errno = EIO;
    return fread_unlocked(data, size, 1, spool->file) == 1;
}

static bool only_appends(const struct relation *recorded, const struct relation *relation) {
    if (!recorded || relation->column_count < recorded->column_count)
        return false;
    for (size_t i = 0; i < recorded->column_count; i++)
        if (strcmp(recorded->columns[i].name, relation->columns[i].name) != 0)
            return false;
    return true;
}

static struct error *note_relation(struct pg_spool *spool, struct pg_session *session,
                                   const struct pgoutput_message *message) {
    const cJSON *mask = session->source->mask;
    struct relation *relation = pg_shape_names(session, message);
    struct error *error = NULL;
    if (mask_names_table(mask, relation)) {
        const struct relation *recorded =
            journal_relation(session->capture->journal, relation->schema, relation->table);
        if (mask_mark_present(mask, relation) || !only_appends(recorded, relation))
            error = error_with_code(
                error_new(ERROR_CONFLICT, "the masked table %s has changed", relation->name),
                PG_CANNOT_SPOOL);
        relations_add(&spool->masked, relation);
    }
    relation_release(relation);
    return error;
}

static const struct relation *find_masked(const struct pg_spool *spool, Oid oid) {
    for (size_t i = spool->masked.count; i-- > 0;)
        if (spool->masked.items[i]->id == oid)
            return spool->masked.items[i];
    return NULL;
}

/* A masked value becomes 0, or 1 where it differs from `earlier`'s: all that the journal's own
 * masking needs to know. */
static bool put_masked(struct buffer *out, char part, const struct relation *relation,
                       struct slice row, struct slice earlier) {
    if (!row.data)
        return true;
    struct bytes in = bytes_of(row), earlier_in = bytes_of(earlier);
    if (bytes_u16(&in) != relation->column_count)
        return false;
    bytes_u16(&earlier_in);
    buffer_put_byte(out, part);
    bytes_put_fixed(out, relation->column_count, sizeof(uint16_t));
    for (size_t i = 0; i < relation->column_count; i++) {
        struct pgoutput_cell cell = pgoutput_cell(&in), old = pgoutput_cell(&earlier_in);
        if (relation->columns[i].masked)
            cell.text = slice_of(earlier.data && !slice_equal(cell.text, old.text) ? "1" : "0");
        pgoutput_put_cell(out, cell);
    }
    return !in.failed;
}

static bool put_message(struct pg_spool *spool, const struct pgoutput_message *message) {
    struct buffer *out = &spool->message;
    bool has_rows = message->kind == PGOUTPUT_INSERT || message->kind == PGOUTPUT_UPDATE ||
                    message->kind == PGOUTPUT_DELETE;
    const struct relation *masked = has_rows ? find_masked(spool, message->oid) : NULL;
    buffer_clear(out);
    buffer_put_byte(out, message->kind);
    if (!masked) {
        buffer_put(out, message->body.data, message->body.size);
        return true;
    }
    bytes_put_fixed(out, message->oid, sizeof message->oid);
    return put_masked(out, 'O', masked, message->old_row, (struct slice){0}) &&
           put_masked(out, 'N', masked, message->new_row, message->old_row);
}

static bool start_run(struct pg_spool *spool, uint32_t xid) {
    struct run before = spool->run;
    spool->run = (struct run){spool->size, xid};
    return put(spool, &(struct header){0}, sizeof(struct header)) &&
           put(spool, &before, sizeof before);
}

struct error *pg_spool_write(struct pg_spool *spool, struct pg_session *session,
                             const struct pgoutput_message *message, uint64_t lsn) {
    if (message->kind == PGOUTPUT_ORIGIN)
        return NULL;
    if (message->kind == PGOUTPUT_RELATION)
        TRY(note_relation(spool, session, message));
    if (!put_message(spool, message))
        return pg_malformed();
    if (FAULT(postgres_spool_write)) {
        errno = ENOSPC;
        return failed();
    }
    /* A logical message carries the xid of the whole transaction, wherever it was emitted. */
    bool same_run = message->xid == spool->run.xid || message->kind == PGOUTPUT_MESSAGE;
    struct header header = {spool->message.size, lsn};
    bool written = (same_run || start_run(spool, message->xid)) &&
                   put(spool, &header, sizeof header) &&
                   put(spool, spool->message.data, spool->message.size);
    return written ? NULL : failed();
}

/* Until a subtransaction ends, all that is written comes from it or from later xids inside it. */
struct error *pg_spool_roll_back(struct pg_spool *spool, uint32_t xid) {
    while (spool->run.xid != spool->xid && (int32_t)((uint32_t)spool->run.xid - xid) >= 0) {
        spool->size = spool->run.start;
        if (fseeko(spool->file, spool->size + (int64_t)sizeof(struct header), SEEK_SET) != 0 ||
            !get(spool, &spool->run, sizeof spool->run))
            return failed();
    }
    return fseeko(spool->file, spool->size, SEEK_SET) == 0 ? NULL : failed();
}

struct error *pg_spool_replay(struct pg_spool *spool, pg_replay_fn *replay, void *data) {
    if (fseeko(spool->file, 0, SEEK_SET) != 0)
        return failed();
    for (int64_t at = 0; at < spool->size;) {
        struct header header;
        if (!get(spool, &header, sizeof header))
            return failed();
        size_t size = header.size ? header.size : sizeof(struct run);
        buffer_clear(&spool->message);
        char *bytes = buffer_reserve(&spool->message, size);
        if (!get(spool, bytes, size))
            return failed();
        at += (int64_t)(sizeof header + size);
        if (header.size == 0)
            continue;
        struct pgoutput_message message;
        if (!pgoutput_parse((struct slice){bytes, size}, false, &message))
            return pg_malformed();
        TRY(replay(data, &message, header.lsn));
    }
    return NULL;
}
