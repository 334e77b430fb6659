/* The items that a subscription has set aside, in the order of the journal: those that failed
 * alone, and the later changes of their rows, which wait behind them. Each has its own copy of its
 * event, so it outlives the journal's retention. dead_letters.c decides what becomes of them. */
#pragma once

#include "pipeline/event/chunk.h"
#include "runtime/base/list.h"
#include "runtime/base/map.h"
#include "runtime/store/store.h"

struct letter {
    struct list link;
    uint64_t number; /* names it in the store and in commands */
    struct event event;
    uint64_t part;
    uint64_t rows[2]; /* from event_rows */

    char *error; /* of its last attempt; NULL if it has only waited */
    uint64_t failures;
    int64_t failed_us;
    bool may_be_outage; /* that error could also have come from an outage */
    bool is_to_blame;   /* it failed again after another batch had succeeded */
    bool is_redriven;   /* an operator has asked for another attempt */

    /* The rest is not stored. */
    bool is_queued;
    uint64_t item;          /* its number in the queue */
    int64_t due_ms;         /* of its next attempt */
    uint64_t first_failure; /* these two are numbers of batches */
    uint64_t last_failure;
};

#define LETTER_OF(member) CONTAINER_OF(member, struct letter, link)

/* A zeroed one is empty. */
struct letters {
    struct list all;
    size_t count;
    size_t bytes;
    uint64_t last_number;
    struct map blocked_rows; /* for each row, its first letter that is not queued */
    struct buffer unsaved;   /* for letters_store */
};

/* Adds a copy of an item, in journal order, and blocks its row: later changes of that row are then
 * held back. If the item has a letter already, returns that. */
struct letter *letters_add(struct letters *letters, const struct event *event, uint64_t part);
/* Gives a letter that is not queued another form of its event. letters_unblock_rows must follow. */
void letters_rewrite(struct letters *letters, struct letter *letter, const struct event *event);
/* Notes that a letter is to be stored as it now is. */
void letters_touch(struct letters *letters, const struct letter *letter);
/* Removes and frees a letter. Unless it was queued, letters_unblock_rows must follow. */
void letters_remove(struct letters *letters, struct letter *letter);
void letters_free(struct letters *letters);

/* Whether the item must be held back, because it is a letter that blocks its row or comes after
 * one. */
bool letters_hold(const struct letters *letters, const struct event *event, uint64_t part);
void letters_block_row(struct letters *letters, struct letter *letter);
void letters_unblock_rows(struct letters *letters);

/* letter_store.c. The first two are for the store's thread. */

MUST_CHECK struct error *letters_store(struct store *store, const char *id, struct slice unsaved);
MUST_CHECK struct error *letters_load(struct store *store, const char *id, struct buffer *stored);
/* Adds what letters_load gave. False if some of it was damaged, and is lost. */
bool letters_restore(struct letters *letters, struct slice stored);
/* Adds to `unsaved` that a letter is gone. */
void letters_note_removal(struct letters *letters, uint64_t number);
/* For letters.c and letter_store.c: adds a letter whose event is the only one in `chunk`, which it
 * takes. */
struct letter *letters_adopt(struct letters *letters, struct chunk *chunk, uint64_t part);
