/* A librdkafka client, set up from an entry's `brokers` and `options`. Whatever the library says
 * passes through here, and loses any secret on the way. */
#pragma once

#include <librdkafka/rdkafka.h>
#include <pthread.h>
#include <stdatomic.h>

#include "runtime/base/buffer.h"
#include "runtime/entry/entry.h"

struct setting {
    const char *name;
    const char *value;
};

/* Both lists end with a NULL name. `options` may override a default, and never what is fixed. */
struct client_role {
    rd_kafka_type_t type;
    const struct setting *defaults;
    const struct setting *fixed;
};

/* Embed it; the library's callbacks get it as their `opaque`. */
struct client {
    const struct entry *entry;
    const struct client_role *role;
    rd_kafka_t *kafka; /* NULL unless it is open */
    /* It is not the client that `options` were written for, so some of them do not apply. */
    bool is_auxiliary;
    pthread_mutex_t lock;
    char *last_error;
    int64_t logged_ms;
};

/* What ends a wait early. Either may be zero. */
struct wait_limit {
    const atomic_bool *canceled;
    int64_t deadline_ms; /* on the monotonic clock */
};

/* ERROR_CANCELED or ERROR_TIMEOUT, once the limit is reached. */
MUST_CHECK struct error *wait_limit_check(const struct wait_limit *limit);

/* Refuses `options` that the library does not take. It does no I/O. */
MUST_CHECK struct error *client_validate(const struct entry *entry, const struct client_role *role);
/* For `moontail check`: asks the brokers for their metadata. */
void client_check(const struct entry *entry, const struct client_role *role, struct check *check);

void client_init(struct client *client, const struct entry *entry, const struct client_role *role);
/* These two block. `adjust` may be NULL. Closing a client that is not open does nothing, and
 * closing one that is takes at most a few seconds. */
MUST_CHECK struct error *client_open(struct client *client,
                                     void (*adjust)(struct client *client, rd_kafka_conf_t *conf));
void client_close(struct client *client);
void client_free(struct client *client);

/* The rest is for any thread. */

/* The last failure that the library has logged, as a new ERROR_UNAVAILABLE, or NULL. */
struct error *client_last_error(struct client *client);
/* The brokers have answered: forgets the last error. */
void client_recovered(struct client *client);
/* An error with the library's own text. */
struct error *client_error(const struct client *client, enum error_kind kind, const char *text);
/* The error for one of the library's codes, with the last error behind it; NULL for no error. */
struct error *client_failure(struct client *client, rd_kafka_resp_err_t code);
/* Whether a broker answers within the time; it blocks. */
bool client_probe(struct client *client, int timeout_ms);

/* `data` is NULL if the message lacks it. */
struct slice message_header(const rd_kafka_message_t *message, const char *name);

/* Lists of offsets, in which a partition is named by an item of another list. */

static inline rd_kafka_topic_partition_t *offsets_find(const rd_kafka_topic_partition_list_t *list,
                                                       const rd_kafka_topic_partition_t *like) {
    return rd_kafka_topic_partition_list_find(list, like->topic, like->partition);
}

static inline void offsets_add(rd_kafka_topic_partition_list_t *list,
                               const rd_kafka_topic_partition_t *like, int64_t offset) {
    rd_kafka_topic_partition_list_add(list, like->topic, like->partition)->offset = offset;
}

static inline void offsets_set(rd_kafka_topic_partition_list_t *list,
                               const rd_kafka_topic_partition_t *like, int64_t offset) {
    if (rd_kafka_topic_partition_list_set_offset(list, like->topic, like->partition, offset))
        offsets_add(list, like, offset);
}
