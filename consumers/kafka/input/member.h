/* One member of a consumer group. Its calls block, and belong to one thread. */
#pragma once

#include "consumers/kafka/client.h"
#include "consumers/kafka/input/claim.h"
#include "consumers/kafka/input/message_set.h"
#include "consumers/subscription/upstream.h"

extern const struct client_role member_role;

struct member;

/* One exchange between the loop and the member. The loop owns what it points to. */
struct turn {
    /* What the loop asks. */
    rd_kafka_topic_partition_list_t *handled; /* offsets to commit */
    bool releases;                            /* the partitions that were revoked may go */
    bool pauses;                              /* stay in the group, and read nothing */
    bool has_lapsed; /* the loop has dropped unhandled events, which must be read again */
    rd_kafka_topic_partition_list_t *rewinds; /* NULL, or where the group is to read again */

    /* What the member answers. */
    struct message_set *set; /* or NULL */
    bool revoked; /* its partitions must go back, and it waits for a turn that releases them */
    struct claim_limits limits; /* for the use of the events that it has read */
    int64_t rest_ms;            /* how long the next turn may wait for the loop to have room */
    uint64_t lag;
    uint64_t assignment;        /* as in struct input */
    struct error *rewind_error; /* NULL if the registry has `rewinds` */
    struct error *last_error;   /* or NULL */
};

/* These two do no I/O, and are for the loop. The options outlive it. */
struct member *member_create(const struct entry *entry, const struct input_options *options);
void member_destroy(struct member *member);

/* Joins the group if need be. With nothing to read, it returns after a fraction of a second.
 * Turns must keep coming, since they renew the claim on its partitions. */
void member_turn(struct member *member, struct turn *turn);
/* Commits `turn->handled` and leaves the group, or gives that up after a few seconds. */
void member_leave(struct member *member, const struct turn *turn);
