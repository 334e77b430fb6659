/* The writing end of a journal. Only the source's capture thread uses it, and any call may block.
 *
 * A driver appends whole transactions, and flushes when it has nothing more to read at once; the
 * writer also flushes by itself as data mounts up. A flush stores the events, the position and the
 * note in one synced commit, and only then shows the committed transactions to readers. A
 * transaction of any size takes bounded memory. After any failure the driver returns from its
 * capture: what was not durable is dropped, and the next attempt starts
 * from the durable position. */
#pragma once

#include "pipeline/event/table_change.h"

struct journal_writer;

/* Where the source resumes after all that is synced; 0 in a new or reset journal. It is the most
 * that a driver may acknowledge or prune. */
uint64_t journal_durable_position(const struct journal_writer *writer);
/* How long a driver should wait after a flush before it makes one that stores nothing but
 * `position`. If the journal is kept in the Postgres cluster that is captured, each flush writes
 * WAL and so advances the position. Without a delay, an idle source would flush for ever. */
int64_t journal_position_delay_ms(const struct journal_writer *writer, uint64_t position);
/* The driver's own record, such as the identity of its database; NULL in a new or reset journal. */
const char *journal_note(const struct journal_writer *writer);
void journal_set_note(struct journal_writer *writer, const char *note);

/* The version of a table that the journal last recorded, or NULL. It stays valid until the table is
 * defined again. */
struct relation *journal_relation(const struct journal_writer *writer, const char *schema,
                                  const char *table);
/* Whether the journal has ever stored a version of it, even one that was dropped since. */
MUST_CHECK struct error *journal_has_known(struct journal_writer *writer, const char *schema,
                                           const char *table, bool *known);
/* The last version of each table. */
const struct relations *journal_relations(const struct journal_writer *writer);
/* The same by a `table_id` other than 0. */
struct relation *journal_relation_by_id(const struct journal_writer *writer, uint64_t table_id);
/* Records the definition that a table has from here on. It takes `draft`, and sets `*relation` to a
 * new reference, for use in events. The table is the one with that `table_id`, else the one with
 * that name. If it was renamed and another table still has the new name, that one is dropped first.
 *
 * Inside a transaction this is also an OP_SCHEMA event: always with a `change`, and with NULL if
 * consumers can see a difference. So a driver defines the tables that it finds at first sight
 * outside one. A change that may have moved a masked value out from under its mask fails with the
 * code MASK_CHANGED until it is accepted. */
MUST_CHECK struct error *journal_define(struct journal_writer *writer, struct relation *draft,
                                        const struct table_change *change,
                                        struct relation **relation);
/* Inside a transaction: the table was dropped, or is no longer captured. `change` may be NULL. */
MUST_CHECK struct error *journal_undefine(struct journal_writer *writer, const char *schema,
                                          const char *table, const struct table_change *change);

/* A transaction that gets no event leaves nothing but its position. */
void journal_begin(struct journal_writer *writer, const struct transaction *transaction);
/* Sets the context for the rest of the transaction. One over 4 KiB is logged and ignored. */
void journal_context(struct journal_writer *writer, struct slice context);
/* Masks and copies a change. */
MUST_CHECK struct error *journal_append(struct journal_writer *writer, const struct event *event);
/* `position` is where the source resumes after this transaction. */
MUST_CHECK struct error *journal_commit(struct journal_writer *writer, uint64_t position);

/* Between transactions: the source has nothing more before `position`. */
void journal_advance(struct journal_writer *writer, uint64_t position);
/* Between transactions: changes may be missing here, but capture can go on. For a gap that needs
 * `source reset`, return capture_gap instead. */
MUST_CHECK struct error *journal_gap(struct journal_writer *writer, const char *reason);

/* Whether committed events wait for a flush. */
bool journal_has_unflushed(const struct journal_writer *writer);
/* Legal inside a transaction too. It costs nothing when there is nothing to store. */
MUST_CHECK struct error *journal_flush(struct journal_writer *writer);
/* The same without waiting, for a driver that has more to read. The durable position rises when the
 * flush ends, and a later flush reports its failure. */
MUST_CHECK struct error *journal_start_flush(struct journal_writer *writer);

/* For a transaction that the source sends again, from before the durable position: sets `*differs`
 * if the journal covers that position but holds no commit there with that time. Only transactions
 * that had events are held. */
MUST_CHECK struct error *journal_verify(struct journal_writer *writer,
                                        const struct transaction *transaction, bool *differs);
