/* Every change is one statement that commits by itself, so a host that stops at any moment holds no
 * lock on the row. Each names the epoch that it means, since it may arrive late. */
#include "runtime/store/term.h"

#include "runtime/base/embedded.h"

/* The parameters of every statement: store id, epoch, holder, address, length, a number, namespace.
 */
#define UPDATE_LEASE "UPDATE moontail_state_lease SET "
#define OF_TERM " WHERE id = $1 AND epoch = $2"
#define NEW_EXPIRY "expires_at = clock_timestamp() + $5 * interval '1 ms'"
#define IS_FREE "(expires_at < clock_timestamp() OR holder = $3 AND successor IS NULL)"

static struct error *run(struct candidate *candidate, row_fn *each, void *data, const char *sql,
                         int64_t number) {
    struct store_row parameters = {
        7,
        {store_integer(candidate->term.store_id), store_integer(candidate->term.epoch),
         store_string(candidate->holder), store_string(candidate->address),
         store_integer(candidate->lease_ms), store_integer(number),
         store_string(candidate->namespace)}};
    TRY(link_open(&candidate->link));
    link_queue(&candidate->link, sql, NULL, &parameters);
    return link_sync(&candidate->link, each, data);
}

void lease_free(struct lease *lease) {
    free(lease->address);
    free(lease->namespace);
    *lease = (struct lease){0};
}

struct reading {
    struct term *term;
    struct lease *lease;
};

static struct error *take_lease(const struct store_row *row, void *data) {
    const struct reading *reading = data;
    *reading->term = (struct term){.store_id = row_integer(row, 0), .epoch = row_integer(row, 1)};
    *reading->lease = (struct lease){.is_free = row_integer(row, 2),
                                     .has_successor = row_integer(row, 3),
                                     .is_incomplete = row_integer(row, 4),
                                     .expires_us = row_integer(row, 5),
                                     .unreachable = row_integer(row, 6),
                                     .address = text_copy(row_text(row, 7)),
                                     .namespace = text_copy(row_text(row, 8))};
    return NULL;
}

#define SELECT_LEASE                                                                               \
    "SELECT id, epoch, " IS_FREE ", holder = $3 AND successor IS NOT NULL, is_incomplete, "        \
    "(date_part('epoch', greatest(expires_at, 'epoch')) * 1e6)::bigint, unreachable, address, "    \
    "namespace"

struct error *term_read(struct candidate *candidate, struct lease *lease) {
    TRY(link_open(&candidate->link));
    if (!candidate->link.prepared_count)
        link_queue_script(&candidate->link, embedded_find("runtime/store/setup.sql")->data);
    TRY(run(candidate, take_lease, &(struct reading){&candidate->term, lease},
            SELECT_LEASE ", pg_try_advisory_lock_shared(id, 0) FROM moontail_state_lease", 0));
    return lease->address ? NULL
                          : error_new(ERROR_INVALID, "the table moontail_state_lease is empty; "
                                                     "restore the store from a backup");
}

struct error *term_inspect(struct candidate *candidate, struct lease *lease) {
    int64_t found[2] = {0};
    TRY(run(candidate, row_read_integers, found,
            "SELECT to_regclass('moontail_state_lease') IS NOT NULL, "
            "has_schema_privilege(current_schema(), 'CREATE')",
            0));
    if (!found[1])
        return error_new(ERROR_PERMISSION_DENIED,
                         "the role of state_url may not create tables; grant it CREATE on the "
                         "first schema of its search_path");
    lease->is_free = true;
    return found[0] ? run(candidate, take_lease, &(struct reading){&candidate->term, lease},
                          SELECT_LEASE " FROM moontail_state_lease", 0)
                    : NULL;
}

struct error *term_claim(struct candidate *candidate, bool *claimed) {
    int64_t found[2] = {0};
    TRY(run(candidate, row_read_integers, found,
            UPDATE_LEASE
            "epoch = epoch + 1, holder = $3, address = $4, unreachable = 0, "
            "namespace = coalesce(namespace, $7), successor = NULL, " NEW_EXPIRY OF_TERM
            " AND " IS_FREE " RETURNING epoch, moontail_state_server_start()",
            0));
    *claimed = found[0];
    if (*claimed)
        candidate->term = (struct term){candidate->term.store_id, found[0], found[1]};
    return NULL;
}

struct error *term_offer_successor(struct candidate *candidate) {
    return run(candidate, NULL, NULL,
               UPDATE_LEASE "successor = $3" OF_TERM " AND unreachable > 0 AND successor IS NULL",
               0);
}

struct error *term_hand_over(struct candidate *candidate) {
    return run(candidate, NULL, NULL,
               UPDATE_LEASE
               "holder = successor, successor = NULL, unreachable = 0, " NEW_EXPIRY OF_TERM
               " AND holder = $3 AND successor IS NOT NULL",
               0);
}

struct error *term_renew(struct candidate *candidate, int64_t unreachable,
                         struct renewal *renewal) {
    int64_t found[3] = {0};
    TRY(run(candidate, row_read_integers, found,
            UPDATE_LEASE NEW_EXPIRY
            ", unreachable = $6, successor = CASE WHEN $6 > 0 THEN successor END" OF_TERM
            " AND holder = $3 "
            "RETURNING 1, successor IS NOT NULL, NOT pg_try_advisory_xact_lock(id, 0)",
            unreachable));
    *renewal = (struct renewal){found[0], found[1], found[2]};
    return NULL;
}

struct error *term_end_earlier(struct candidate *candidate, int64_t *left) {
    return run(candidate, row_read_integers, left,
               "SELECT count(pg_terminate_backend(pid)) FROM pg_locks WHERE locktype = 'advisory' "
               "AND objsubid = 2 AND classid::bigint = $1 AND objid::bigint BETWEEN 1 AND $2 - 1",
               0);
}

struct error *term_release(struct candidate *candidate) {
    return run(candidate, NULL, NULL,
               UPDATE_LEASE "holder = '', expires_at = '-infinity'" OF_TERM " AND holder = $3", 0);
}
