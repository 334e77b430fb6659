/* What a `from` entry provides: where events come from, and what a consumer sees of them. Sources
 * are built in. Another kind calls upstream_register from its module's `init`. */
#pragma once

#include "pipeline/event/table_change.h"
#include "pipeline/source/source.h"
#include "runtime/base/list.h"

struct subscription;

/* A view makes zero or more items of each event, in place of the change: a feed's envelopes. Embed
 * it. An event's parts are numbered from 1, whatever the filter, so that a cursor's `part` means
 * the same to everyone. The functions also get snapshot rows, and the truncates before a backfill;
 * the `part` of those events' cursors is not the view's. */
struct view {
    unsigned ops; /* an OP_BIT for each op that can give an item */
    /* What the view calls a table, or NULL if it shows nothing of it. Any thread. */
    const char *(*name_of)(const struct view *view, const struct relation *relation);
    /* The first part after `part` that passes the view's filter, or 0. */
    uint64_t (*next_part)(const struct view *view, const struct event *event, uint64_t part);
    /* What an event does unseen to the rows that the view shows. A schema event may do more than it
     * does to the table's, and a change may be one that the view cannot tell of. */
    struct table_change (*change_of)(const struct view *view, const struct event *event);
    /* Appends an item's `id`, for the delivery log. */
    void (*write_id)(const struct view *view, struct buffer *out, const struct origin *origin,
                     const struct event *event, uint64_t part);
    void (*write_json)(const struct view *view, struct json_writer *json,
                       const struct origin *origin, const struct event *event, uint64_t part);
};

/* A request that an input's group read messages again. Its maker owns it, and may withdraw it with
 * list_remove(&rewind->link). */
struct input_rewind {
    struct list link;
    const char *offsets; /* one or more texts of `write_offsets`, joined */
    /* Called on a later turn, once the request is durable or has failed. Owns `error`. */
    void (*done)(struct input_rewind *rewind, struct error *error);
};

/* An input yields events in place of a journal, and keeps the checkpoint itself: one member of a
 * Kafka consumer group. Embed it. There is no replay, snapshot or fetch through an input. */
struct input {
    const struct origin *origin;
    /* It rises whenever the input begins to read partitions, which another host may have had. */
    uint64_t assignment;
    /* The next event, valid until the next call, or NULL for now. Its `chunk` is set, and its
     * `sequence` names it. A message that cannot be read is an OP_GAP: see BATCH_MALFORMED. While
     * every lane is busy or failing this is not called, however long that takes. */
    const struct event *(*next)(struct input *input);
    /* Whether its events may soon be another host's, so that none may be read and no batch may
     * begin. It calls `wake` when that is over. */
    bool (*withholds)(struct input *input);
    /* Every event up to this one is handled: its offset may be committed. */
    void (*handled)(struct input *input, uint64_t sequence);
    /* Appends text that says where the events that were read and are not handled begin. */
    void (*write_offsets)(struct input *input, struct buffer *out);
    /* Has those partitions read again from there, by whichever hosts have them. After an error,
     * `done` is not called. */
    struct error *(*rewind)(struct input *input, struct input_rewind *rewind);
    /* How many messages wait, as far as is known. */
    uint64_t (*lag)(struct input *input);
    /* What keeps it from reading just now, for status, or NULL. It retries by itself. */
    const struct error *(*last_error)(struct input *input);
    /* Commits what was handled, leaves, frees the input, and calls `closed`, now or later. `wake`
     * is not called after this. */
    void (*close)(struct input *input, void (*closed)(void *data), void *data);
};

struct input_options {
    const char *group_id;
    bool exact; /* as in struct consumer */
    /* For skipping early; the engine filters too. Any thread, until `closed`. */
    bool (*wants)(void *data, const struct relation *relation);
    /* Call it on the loop, outside `next`, after that has found nothing: try again. */
    void (*wake)(void *data);
    /* Takes back the events that were read and are not handled, for another host to get. Call it as
     * `wake`. False, with nothing done, while a batch is out. */
    bool (*recall)(void *data);
    void *data;
};

/* It has `source` or `open_input`; the others may be NULL. */
struct upstream {
    struct source *(*source)(const struct entry *from);
    struct error *(*open_input)(struct entry *from, const struct input_options *options,
                                struct input **input);
    /* What a sink sees; the entry owns it. It needs no I/O: `moontail test` asks an entry that was
     * created and never started. */
    const struct view *(*view)(const struct entry *from);
    /* Whether its view would now be wrong, so that nothing may be read or delivered. The entry
     * calls subscription_dispatch when that is over. */
    bool (*withholds)(struct entry *from);
    /* One of the subscriptions that read from this entry went dead or stale. */
    void (*notify)(struct entry *from, struct subscription *subscription);
};

void upstream_register(const struct kind *kind, const struct upstream *upstream);
const struct upstream *upstream_of(const struct entry *from);

/* The source behind a `from` entry; NULL for an input. */
struct source *upstream_source(const struct entry *from);
/* NULL when its consumers see changes. */
const struct view *upstream_view(const struct entry *from);
