/* Fault points: the places where the specs make the host fail or die. Release builds have none.
 * MOONTAIL_FAULT=name:kill[:nth] sends SIGKILL at the nth hit (the first by default), and
 * MOONTAIL_FAULT=name:fail[:nth] makes FAULT() true at the nth hit; `nth+` goes on failing from
 * there. Several settings are separated by commas. */
#pragma once

#include <stdbool.h>

#define FAULT_POINTS(X)                                                                            \
    X(journal_before_insert)                                                                       \
    X(journal_before_commit)                                                                       \
    X(journal_after_commit)                                                                        \
    X(journal_before_prune)                                                                        \
    X(postgres_after_slot_created)                                                                 \
    X(postgres_before_ack)                                                                         \
    X(postgres_after_ack)                                                                          \
    X(postgres_ack_before_sync)                                                                    \
    X(postgres_spool_write)                                                                        \
    X(postgres_windows_opened)                                                                     \
    X(postgres_window_read)                                                                        \
    X(postgres_windows_closed)                                                                     \
    X(postgres_stream_left)                                                                        \
    X(postgres_snapshot_before_lock)                                                               \
    X(postgres_commits_overtake)                                                                   \
    X(sqlite_before_outbox_write)                                                                  \
    X(sqlite_after_outbox_write)                                                                   \
    X(sqlite_before_prune)                                                                         \
    X(sqlite_after_prune)                                                                          \
    X(scan_range)                                                                                  \
    X(scan_file_write)                                                                             \
    X(snapshot_chunk)                                                                              \
    X(subscription_before_checkpoint)                                                              \
    X(subscription_after_checkpoint)

#ifdef MOONTAIL_FAULTS
#define FAULT_ENUMERATOR(name) FAULT_##name,
enum fault_point { FAULT_POINTS(FAULT_ENUMERATOR) FAULT_POINT_COUNT };
bool fault_hit(enum fault_point point);
#define FAULT(name) fault_hit(FAULT_##name)
#else
static inline bool fault_absent(void) {
    return false;
}
#define FAULT(name) fault_absent()
#endif
