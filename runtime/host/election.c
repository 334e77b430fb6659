#include "runtime/host/election.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/entry/host.h"
#include "runtime/host/deadline.h"
#include "runtime/host/state_dir.h"
#include "runtime/log/log.h"
#include "runtime/loop/interrupt.h"
#include "runtime/loop/worker.h"
#include "runtime/store/postgres.h"

/* A lease is renewed after each of its parts, and given up when only the last is left. */
enum { LEASE_PARTS = 6, POLL_MS = 200, DRAIN_POLL_MS = 10, RESIGN_MS = 1000, NS_PER_MS = 1000000 };

enum stage {
    STANDING_BY,
    DRAINING, /* the lease is held, and the last leader's sessions are being ended */
    LEADING,
};

static struct {
    const cJSON *manifest;
    enum candidacy candidacy;
    struct candidate candidate;
    struct remote remote;
    struct interrupt closing;
    pthread_t thread;
    bool has_thread;

    _Atomic enum stage stage;
    atomic_int unreachable;
    atomic_bool compares_sources;
    int64_t expires_us; /* of another's lease, as last read */

    pthread_mutex_t lock; /* for the rest */
    struct post *decided;
    char *leader;        /* NULL while none is known */
    struct error *error; /* of the last attempt */
} self = {.unreachable = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

static struct candidate candidate_for(const cJSON *manifest) {
    char machine[HOST_NAME_MAX + 1] = "";
    gethostname(machine, HOST_NAME_MAX);
    int64_t lease_ms = config_integer(manifest, "state_lease");
    return (struct candidate){
        .link = {.url = config_text(manifest, "state_url"),
                 .timeout_ms = (int)(2 * lease_ms / LEASE_PARTS)},
        .holder = state_dir_identity(machine),
        .address = text_format("%s, process %d", machine, getpid()),
        .namespace = config_text(manifest, "namespace"),
        .lease_ms = lease_ms,
    };
}

static void candidate_free(struct candidate *candidate) {
    link_close(&candidate->link);
    free(candidate->holder);
    free(candidate->address);
}

static void note_leader(const char *address) {
    pthread_mutex_lock(&self.lock);
    bool is_new = address && (!self.leader || strcmp(self.leader, address) != 0);
    free(self.leader);
    self.leader = text_copy(address);
    pthread_mutex_unlock(&self.lock);
    if (is_new && self.stage == STANDING_BY && self.candidacy == CANDIDATE_HOST)
        log_info(NULL, "standing by; the leader is %s", address);
}

/* Takes `error`, which may be NULL. */
static void note_outcome(struct error *error) {
    pthread_mutex_lock(&self.lock);
    bool is_new = error && (!self.error || strcmp(self.error->message, error->message) != 0);
    error_free(self.error);
    self.error = error;
    pthread_mutex_unlock(&self.lock);
    if (is_new && error->retryable)
        log_error(NULL, "%s (trying again)", error->message);
}

static void step_down(const char *cause) {
    log_error(NULL, "giving up the lead: %s", cause);
    deadline_expire();
}

static void on_lost(const struct error *cause) {
    step_down(cause->message);
}

/* The store counts the lease from when it ran the statement, which was not before `sent`. */
static void extend_deadline(int64_t sent) {
    deadline_set(sent + self.candidate.lease_ms * NS_PER_MS * (LEASE_PARTS - 1) / LEASE_PARTS);
}

static struct error *check_contents(const struct lease *lease, const cJSON *manifest) {
    const char *namespace = config_text(manifest, "namespace");
    if (lease->is_incomplete && lease->is_free)
        return error_new(ERROR_CONFLICT, "a `moontail state copy` into state_url was interrupted; "
                                         "run it again");
    if (lease->namespace && strcmp(lease->namespace, namespace) != 0)
        return error_new(ERROR_CONFLICT,
                         "state_url holds the state of the namespace %s; give %s another database, "
                         "or a schema of its own with ?options=-csearch_path%%3DNAME",
                         lease->namespace, namespace);
    char *local = text_format("%s/state.db", config_text(manifest, "state_dir"));
    bool is_left_behind = !lease->namespace && lease->is_free && access(local, F_OK) == 0;
    free(local);
    return is_left_behind ? error_new(ERROR_CONFLICT,
                                      "state_url is empty, and %s has journals and checkpoints; "
                                      "bring them along with `moontail state copy`, or move that "
                                      "folder away to start without them",
                                      config_text(manifest, "state_dir"))
                          : NULL;
}

static struct error *claim(void) {
    int64_t sent = deadline_now();
    bool claimed;
    TRY(term_claim(&self.candidate, &claimed));
    if (claimed) {
        extend_deadline(sent);
        self.stage = DRAINING;
        note_leader(self.candidate.address);
    }
    return NULL;
}

static struct error *consider(const struct lease *lease) {
    if (self.candidacy != CANDIDATE_COPY)
        TRY(check_contents(lease, self.manifest));
    self.compares_sources = !lease->is_free && lease->unreachable;
    if (lease->is_free)
        return claim();
    if (lease->has_successor)
        return term_hand_over(&self.candidate);
    note_leader(lease->address);
    self.expires_us = lease->expires_us;
    int unreachable = self.unreachable;
    return unreachable >= 0 && unreachable < lease->unreachable
               ? term_offer_successor(&self.candidate)
               : NULL;
}

static struct error *stand_by(void) {
    struct lease lease = {0};
    struct error *error = term_read(&self.candidate, &lease);
    if (!error)
        error = consider(&lease);
    if (error)
        note_leader(NULL);
    lease_free(&lease);
    return error;
}

static struct error *renew(void) {
    int64_t sent = deadline_now();
    int unreachable = self.unreachable;
    struct renewal renewal;
    TRY(term_renew(&self.candidate, MAX(unreachable, 0), &renewal));
    self.compares_sources = renewal.has_standby;
    if (!renewal.is_held)
        step_down("another host has taken the lease");
    else if (renewal.has_successor)
        step_down("a standby can connect to a source that this host cannot");
    else
        extend_deadline(sent);
    return NULL;
}

static struct error *drain(void) {
    int64_t left;
    TRY(term_end_earlier(&self.candidate, &left));
    if (left)
        return NULL;
    self.remote = (struct remote){self.candidate.link.url, self.candidate.term, on_lost};
    remote_set(&self.remote);
    self.stage = LEADING;
    return NULL;
}

static struct error *step(void) {
    TRY(self.stage == STANDING_BY ? stand_by() : renew());
    return self.stage == DRAINING ? drain() : NULL;
}

static int pause_ms(void) {
    int part_ms = (int)(self.candidate.lease_ms / LEASE_PARTS);
    if (self.error || self.stage == STANDING_BY)
        return MIN(POLL_MS, part_ms);
    return self.stage == DRAINING ? DRAIN_POLL_MS : part_ms;
}

static void *run_thread(void *data) {
    (void)data;
    worker_prepare_thread("lease");
    for (bool has_failed = false; !has_failed;) {
        error_free(interrupt_wait(&self.closing, -1, 0, pause_ms(), NULL));
        if (interrupt_raised(&self.closing))
            break;
        bool had_won = self.stage == LEADING;
        note_outcome(step());
        has_failed = self.error && !self.error->retryable && self.stage != LEADING;
        pthread_mutex_lock(&self.lock);
        if (self.decided && (has_failed || (!had_won && self.stage == LEADING)))
            loop_post(self.decided);
        pthread_mutex_unlock(&self.lock);
    }
    return NULL;
}

/* A command waits out the lease of a host that has died, and gives up once it sees a renewal. */
static struct error *first_attempt(void) {
    for (int64_t first_seen = 0;; first_seen = first_seen ? first_seen : self.expires_us) {
        TRY(step());
        if (self.stage == LEADING ||
            (self.stage == STANDING_BY && self.candidacy == CANDIDATE_HOST))
            return NULL;
        if (first_seen && first_seen != self.expires_us)
            return error_new(ERROR_CONFLICT,
                             "the state at state_url is in use by the leader (%s); run this "
                             "command beside that host, or stop every host first",
                             self.leader);
        usleep((useconds_t)pause_ms() * 1000);
    }
}

struct error *election_open(const cJSON *manifest, enum candidacy candidacy, struct post *decided) {
    TRY(deadline_init());
    TRY(interrupt_init(&self.closing));
    self.manifest = manifest;
    self.candidacy = candidacy;
    self.decided = decided;
    self.candidate = candidate_for(manifest);
    if (candidacy == CANDIDATE_COPY)
        self.candidate.namespace = NULL;
    struct error *error = first_attempt();
    if (error && (candidacy != CANDIDATE_HOST || !error->retryable))
        return error;
    note_outcome(error);
    self.has_thread = pthread_create(&self.thread, NULL, run_thread, NULL) == 0;
    return self.has_thread ? NULL : error_new(ERROR_UNAVAILABLE, "cannot start a thread");
}

void election_withdraw(void) {
    pthread_mutex_lock(&self.lock);
    self.decided = NULL;
    pthread_mutex_unlock(&self.lock);
}

static void release(void) {
    interrupt_raise(&self.closing);
    if (self.has_thread)
        pthread_join(self.thread, NULL);
    self.has_thread = false;
    deadline_set(0);
    struct error *error = self.stage == STANDING_BY ? NULL : term_release(&self.candidate);
    if (error)
        log_warn(NULL, "a standby must wait for the lease to run out: %s", error->message);
    error_free(error);
}

void election_close(void) {
    if (!self.manifest)
        return;
    release();
    candidate_free(&self.candidate);
    interrupt_free(&self.closing);
    note_leader(NULL);
    note_outcome(NULL);
    self.manifest = NULL;
}

void election_resign(const struct error *cause) {
    release();
    usleep(RESIGN_MS * 1000);
    step_down(cause->message);
}

bool election_is_won(void) {
    return self.stage == LEADING;
}

struct error *election_failure(void) {
    pthread_mutex_lock(&self.lock);
    struct error *error = self.error && !self.error->retryable ? error_copy(self.error) : NULL;
    pthread_mutex_unlock(&self.lock);
    return error;
}

bool election_is_failing(void) {
    pthread_mutex_lock(&self.lock);
    bool is_failing = self.error;
    pthread_mutex_unlock(&self.lock);
    return is_failing;
}

bool election_compares_sources(void) {
    return self.compares_sources;
}

void election_set_unreachable(int count) {
    self.unreachable = count;
}

struct error *election_refusal(void) {
    pthread_mutex_lock(&self.lock);
    struct error *error =
        error_new(ERROR_UNAVAILABLE, "this host is a standby; ask the leader (%s)",
                  self.leader ? self.leader : "there is none at the moment");
    pthread_mutex_unlock(&self.lock);
    return error_with_code(error, "STANDBY");
}

void election_status(struct json_writer *json) {
    if (!self.manifest)
        return;
    JSON_KEY(json, "store");
    json_open(json, '{');
    pthread_mutex_lock(&self.lock);
    json_text_field(json, "leader", self.leader);
    if (self.stage == LEADING)
        json_integer_field(json, "epoch", self.remote.term.epoch);
    if (self.error)
        json_text_field(json, "error", self.error->message);
    pthread_mutex_unlock(&self.lock);
    json_close(json, '}');
}

struct error *election_inspect(const cJSON *manifest, bool *has_leader) {
    struct candidate candidate = candidate_for(manifest);
    struct lease lease = {0};
    struct error *error = term_inspect(&candidate, &lease);
    *has_leader = !error && !lease.is_free;
    if (!error)
        error = check_contents(&lease, manifest);
    lease_free(&lease);
    candidate_free(&candidate);
    return error;
}
