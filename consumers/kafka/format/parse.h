/* Turns a message of moontail's or of Debezium's into an event. */
#pragma once

#include "consumers/subscription/upstream.h"
#include "pipeline/event/event.h"

/* `data` is NULL for what it lacks. */
struct message {
    const char *topic; /* begins with the prefix and a dot */
    struct slice key;
    struct slice value;
    struct slice table_header;
    struct slice identities_header;
    struct slice exact_header;
    struct slice truncate_header;
    struct slice prefix_header;
    int64_t time_us;
    /* The message just before it was read, and was a delete or a truncate. */
    bool follows_removal;
    bool follows_hole; /* the offset before it has no message, as after compaction */
    /* A projection has been given a truncate since this was written, and rebuilds anyway. */
    bool is_covered;
};

struct parser;

/* Both arguments outlive it. Of the options it uses `exact` and `wants`. */
struct parser *parser_create(const char *topic_prefix, const struct input_options *options);
void parser_destroy(struct parser *parser);

/* The event is valid until the next call. It has no relation if the message tells nothing new or is
 * not wanted. The error says what is wrong with the message. */
MUST_CHECK struct error *parse_message(struct parser *parser, const struct message *message,
                                       struct event *event);
