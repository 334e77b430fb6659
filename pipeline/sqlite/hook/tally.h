/* A host that crashes while it writes leaves no stamp (stamp.h). So it also keeps a tally of its
 * own commits: the database's commit position when it was last checked, and the number of commits
 * that the host has begun since. If the next start finds more commits than that, another program
 * has written.
 *
 * With a rollback journal, the file's header counts commits. In WAL mode they have to be counted in
 * the WAL, but the last connection to close deletes the WAL, even if it only read. The host
 * therefore keeps a hard link to it. */
#pragma once

#include "pipeline/sqlite/query.h"

/* As it is stored in the state directory. */
struct tally_record {
    /* The machine's boot id. Only a run's first record is synced, so the later ones can be trusted
     * only until the machine restarts. */
    char boot[40];
    uint32_t is_wal;
    uint32_t generation; /* the WAL's salt */
    uint32_t counted_to; /* in frames of the WAL, or else the header's counter */
    uint32_t begun;
    /* An outbox row that the last of the begun commits writes, or 0. Whether that row exists shows
     * whether the commit went through. */
    int64_t outbox_row;
};

/* A zeroed one is closed, and the functions that take an open one then do nothing. */
struct tally {
    char *path;
    char *link;
    int fd;
    int wal_fd; /* -1 with a rollback journal */
    struct tally_record record;
};

enum tally_verdict {
    TALLY_FITS,     /* or the last host left none */
    TALLY_EXCEEDED, /* the database has had other commits */
    TALLY_LOST,     /* the machine went down with the host, so the count may be behind */
};

/* Compares the database at `handle` with the tally that the last host left. */
enum tally_verdict tally_compare(const char *tag, sqlite3 *handle);

/* Starts anew from the database as it stands. */
MUST_CHECK struct error *tally_open(struct tally *tally, const char *tag, sqlite3 *handle);
void tally_begin_commit(struct tally *tally, int64_t outbox_row);
/* Counts all commits so far as the host's own, unless the connection's data_version differs from
 * the one given, which shows another writer. Call it outside a transaction. */
MUST_CHECK struct error *tally_settle(struct tally *tally, const char *tag, sqlite3 *handle,
                                      int64_t data_version);
/* Removes its files. */
void tally_close(struct tally *tally);
