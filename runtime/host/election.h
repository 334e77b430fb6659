/* Which of the hosts that share a `state_url` leads. A thread of its own claims the store's lease
 * when that is free, and renews it from then on. A host that loses it does not return here: see
 * deadline.h. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"
#include "runtime/json/writer.h"
#include "runtime/loop/loop.h"

enum candidacy {
    CANDIDATE_HOST,    /* stands by for as long as another leads, or the store is down */
    CANDIDATE_COMMAND, /* fails in both cases */
    CANDIDATE_COPY,    /* the same, and takes the store whatever it holds */
};

/* For a process that has claimed its state directory. It blocks for the first attempt. `decided`,
 * which may be NULL, is posted when a standby has won or has failed. */
MUST_CHECK struct error *election_open(const cJSON *manifest, enum candidacy candidacy,
                                       struct post *decided);
/* The host is stopping: `decided` is not posted any more. */
void election_withdraw(void);
/* Once nothing writes any more: frees the lease for the next host. It blocks, and is harmless
 * without election_open. */
void election_close(void);

/* After this is true, stores open at the `state_url`. */
bool election_is_won(void);
/* Why this host can never lead, or NULL. The caller owns it. */
struct error *election_failure(void);
/* Whether the last attempt to read or renew the lease failed. */
bool election_is_failing(void);
/* For a leader that cannot use the store for now: frees the lease, and starts over as a standby. */
void election_resign(const struct error *cause);

/* A standby takes over from a leader that can connect to fewer of the sources than it can. */
bool election_compares_sources(void);
/* How many this host cannot connect to; negative if that is not known. */
void election_set_unreachable(int count);

/* A standby's answer to what only a leader does. */
struct error *election_refusal(void);
/* Adds fields to the host's status. */
void election_status(struct json_writer *json);
/* For `check`. It blocks, and changes nothing. */
MUST_CHECK struct error *election_inspect(const cJSON *manifest, bool *has_leader);
