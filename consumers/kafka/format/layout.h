/* What all the messages of one relation share, built once: its topic, fields and schema text. */
#pragma once

#include "consumers/kafka/format/field.h"

/* What all the messages of one output share. The strings outlive it. */
struct publisher {
    const char *topic_prefix;
    const char *connector;
    const char *database;
    struct slice slot; /* empty for a source that has none */
    bool has_lsn;
    bool schemas;
};

struct layout {
    const struct publisher *publisher;
    struct relation *relation;
    char *topic;
    bool owns_topic; /* the output has seen that the topic is no other table's */
    struct field *fields;
    size_t *key; /* the columns of the message key */
    size_t key_count;
    struct buffer table_header;
    struct buffer identities_header;
    /* The text of `source` before `ts_ms`'s value, before `sequence`'s and before `txId`'s. */
    struct buffer source_text[3];
    /* `{"schema":…,"payload":`, or empty without the wrapper. */
    struct buffer key_start;
    struct buffer value_start;
};

/* Takes a reference to the relation, and takes `topic`. */
struct layout *layout_create(const struct publisher *publisher, struct relation *relation,
                             char *topic);
/* Accepts NULL. */
void layout_destroy(struct layout *layout);

/* Makes the schema true for these rows, of which either may be missing: a SQLite value has its own
 * type, and a row can be older than its column's NOT NULL. */
void layout_fit(struct layout *layout, struct slice before, struct slice after);
