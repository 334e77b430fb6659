/* What the journal remembers of each table's rows in Postgres's catalog, so that a change which
 * sent no message shows in a comparison. Both halves are JSON.
 *
 * The facts are one state of the catalog, from queries/facts.sql:
 *   publication, version    the OID and xmin of the publication's row
 *   routes, filter          how the publication comes to send the table, and a digest of its filter
 *   key, key_is_original    the OID of its primary key, and whether it was created with the table
 *   columns                 by attnum: `name` if it is sent, `xmin`, `missing` if older rows read a
 *                           default for it, and the `labels` of the enums in its type, by OID
 *   parts                   the table and its partitions, by OID: `parent`, `link`, `file`,
 *                           `toast`, `xmin`, and `born` for one that was created as a partition
 *   emptied_by              the xmin of the table's row, if its file is from no rewrite
 *
 * The notes are what the catalog does not keep:
 *   parts                   by OID: `where` and `bounds`, and `empty` or `written`
 *   refilled                a transaction truncated the whole table and then wrote to a partition
 *   entered_filter          a row came into the row filter without its large values
 *   labels                  those of enums that the stream has carried and the facts lack
 *   truncated_by            the last transaction that truncated the whole table
 *   doubtful                changes went to columns whose identities were guessed
 *   unseen                  changes came from a commit that the catalog did not show yet
 *   writers                 transactions that were writing to it when it was published */
#pragma once

#include "pipeline/postgres/source.h"
#include "runtime/base/map.h"

struct pg_fingerprint {
    Oid oid;
    char *facts; /* NULL once it is removed */
    cJSON *notes;
    cJSON *labels; /* a cache for pg_fingerprint_note_label */
    bool is_dirty;
};

/* A zeroed set is empty. */
struct pg_fingerprints {
    struct map by_oid; /* of struct pg_fingerprint */
    bool is_dirty;
};

MUST_CHECK struct error *pg_fingerprints_load(struct pg_fingerprints *all,
                                              struct journal_writer *journal);
/* Gives the journal what has changed. Called just before a commit, it is stored together with that.
 */
void pg_fingerprints_store(struct pg_fingerprints *all, struct journal_writer *journal);
void pg_fingerprints_free(struct pg_fingerprints *all);

/* NULL if the table has none. */
struct pg_fingerprint *pg_fingerprint_find(const struct pg_fingerprints *all, Oid oid);
/* Copies `facts` and takes `notes`. With NULL for both, it removes the fingerprint. */
void pg_fingerprint_set(struct pg_fingerprints *all, Oid oid, const char *facts, cJSON *notes);

/* These return whether the fingerprint, which may be NULL, has changed. */

/* Takes `value`. */
bool pg_fingerprint_note(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                         const char *name, cJSON *value);
bool pg_fingerprint_note_write(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                               Oid partition);
bool pg_fingerprint_note_label(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                               struct slice label);

/* Whether any column of these facts has an enum with that label. */
bool pg_facts_have_label(const cJSON *facts, const char *label);
/* The object `name` inside `object`, which is added if there is none. */
cJSON *pg_json_member(cJSON *object, const char *name);
