/* The lease of a Postgres store: one row, which says who leads until when, by the store's clock.
 * Each claim raises its epoch, and a term is the time for which one epoch is held. These are its
 * statements; runtime/host/election.c decides when to run them. All block. */
#pragma once

#include "runtime/store/link.h"

/* Postgres's advisory locks have two numbers. With a store's id as the first, the second is the
 * epoch under which a session writes, or 0 for a standby. */
struct term {
    int64_t store_id;
    int64_t epoch;
    int64_t server_start_us; /* of the server on which it was claimed */
};

struct candidate {
    struct link link;
    char *holder;          /* the same only for processes that cannot run at the same time */
    char *address;         /* for people */
    const char *namespace; /* which its claim gives to a new store, unless NULL */
    int64_t lease_ms;
    struct term term; /* as last read or claimed */
};

struct lease {
    bool is_free;       /* it has run out, or is this candidate's own */
    bool has_successor; /* it is this candidate's own, and has a successor */
    bool is_incomplete;
    int64_t expires_us;
    int64_t unreachable;
    char *address;
    char *namespace;
};

/* Connects if need be, creates the lease if there is none, and reads it. */
MUST_CHECK struct error *term_read(struct candidate *candidate, struct lease *lease);
/* The same without creating anything. A store that has no lease yet counts as free. */
MUST_CHECK struct error *term_inspect(struct candidate *candidate, struct lease *lease);
void lease_free(struct lease *lease);

/* For a standby, after term_read. */

MUST_CHECK struct error *term_claim(struct candidate *candidate, bool *claimed);
/* Asks the leader to hand over. */
MUST_CHECK struct error *term_offer_successor(struct candidate *candidate);
/* Gives the lease to the standby that has asked for it. */
MUST_CHECK struct error *term_hand_over(struct candidate *candidate);

/* For the holder. */

struct renewal {
    bool is_held, has_successor, has_standby;
};

MUST_CHECK struct error *term_renew(struct candidate *candidate, int64_t unreachable,
                                    struct renewal *renewal);
/* Ends the store's sessions of earlier epochs, and sets `*left` to how many remain. Until that is
 * 0, one of them may still commit. */
MUST_CHECK struct error *term_end_earlier(struct candidate *candidate, int64_t *left);
MUST_CHECK struct error *term_release(struct candidate *candidate);
