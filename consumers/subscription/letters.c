#include "consumers/subscription/letters.h"

#include "consumers/subscription/naming.h"

static int compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

/* Orders a letter and an item as they are delivered. A backfill's row comes after the event whose
 * sequence it has, since it reflects that event. */
static int compare_order(const struct letter *letter, const struct event *event, uint64_t part) {
    int order = compare_numbers(letter->event.sequence, event->sequence);
    order = order ? order : compare_numbers(letter->event.in_snapshot, event->in_snapshot);
    return order ? order : compare_numbers(letter->part, part);
}

/* Whether it adds a row to a table in which equal rows cannot be told apart, so that it gives the
 * same result before or after any other change. */
static bool commutes(const struct event *event) {
    const struct relation *relation = event->relation;
    size_t identifying = 0;
    for (size_t i = 0; i < relation->column_count; i++)
        identifying += relation->columns[i].identity;
    return (event->op == OP_INSERT || event->op == OP_SNAPSHOT) && !relation_key(relation, 1) &&
           (identifying == 0 || identifying == relation->column_count);
}

/* Whether two items at the same point of the journal are the same item. A backfill's rows share a
 * sequence, so they are compared by contents. A repeated scan may give a row another ordinal, so
 * that counts only in a table without a key, where rows can be equal. */
static bool is_same(const struct letter *letter, const struct event *event) {
    return !event->in_snapshot ||
           (strcmp(letter->event.relation->name, event->relation->name) == 0 &&
            slice_equal(letter->event.after, event->after) &&
            (relation_key(event->relation, 1) || letter->event.ordinal == event->ordinal));
}

static struct letter *find(const struct letters *letters, const struct event *event,
                           uint64_t part) {
    for (struct list *link = letters->all.previous; link && link != &letters->all;
         link = link->previous) {
        int order = compare_order(LETTER_OF(link), event, part);
        if (order < 0)
            break;
        if (order == 0 && is_same(LETTER_OF(link), event))
            return LETTER_OF(link);
    }
    return NULL;
}

bool letters_hold(const struct letters *letters, const struct event *event, uint64_t part) {
    uint64_t rows[2];
    if (!map_count(&letters->blocked_rows) || !event_rows(event, rows))
        return false;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct letter **first = map_find_number(&letters->blocked_rows, rows[i]);
        if (!first || compare_order(*first, event, part) > 0)
            continue;
        if (!commutes(event))
            return true;
        const struct letter *same = find(letters, event, part);
        return same && &same->event != event && !same->is_queued;
    }
    return false;
}

void letters_block_row(struct letters *letters, struct letter *letter) {
    for (size_t i = 0; i < COUNT_OF(letter->rows); i++) {
        const struct letter **first =
            map_put_number(&letters->blocked_rows, letter->rows[i], sizeof *first);
        if (!*first || compare_order(*first, &letter->event, letter->part) > 0)
            *first = letter;
    }
}

void letters_unblock_rows(struct letters *letters) {
    map_clear(&letters->blocked_rows);
}

struct letter *letters_adopt(struct letters *letters, struct chunk *chunk, uint64_t part) {
    struct chunk_cursor cursor;
    uint64_t rows[2];
    chunk_cursor_init(&cursor, chunk);
    if (!chunk_next(&cursor) || !event_rows(&cursor.event, rows)) {
        chunk_release(chunk);
        return NULL;
    }
    struct letter *letter = memory_alloc(sizeof *letter);
    *letter = (struct letter){.event = cursor.event, .part = part, .rows = {rows[0], rows[1]}};
    struct list *next = &letters->all;
    while (!list_empty(&letters->all) && next->previous != &letters->all &&
           compare_order(LETTER_OF(next->previous), &letter->event, part) > 0)
        next = next->previous;
    list_append(next, &letter->link); /* the list is a ring, so this is before `next` */
    letters->count++;
    letters->bytes += chunk->records.size;
    letters_block_row(letters, letter);
    return letter;
}

static struct chunk *chunk_of(const struct event *event) {
    struct chunk_builder builder = {0};
    chunk_put_transaction(&builder, &event->transaction, event->ordinal);
    chunk_put_event(&builder, event);
    return chunk_finish(&builder, event->sequence);
}

struct letter *letters_add(struct letters *letters, const struct event *event, uint64_t part) {
    struct letter *letter = find(letters, event, part);
    if (letter)
        return letter;
    letter = letters_adopt(letters, chunk_of(event), part);
    letter->number = ++letters->last_number;
    letters_touch(letters, letter);
    return letter;
}

void letters_rewrite(struct letters *letters, struct letter *letter, const struct event *event) {
    struct chunk_cursor cursor;
    struct chunk *old = letter->event.chunk;
    chunk_cursor_init(&cursor, chunk_of(event));
    chunk_next(&cursor);
    letter->event = cursor.event;
    event_rows(&letter->event, letter->rows);
    letters->bytes += letter->event.chunk->records.size - old->records.size;
    chunk_release(old);
    letters_touch(letters, letter);
}

static void letter_free(struct letter *letter) {
    list_remove(&letter->link);
    chunk_release(letter->event.chunk);
    free(letter->error);
    free(letter);
}

void letters_remove(struct letters *letters, struct letter *letter) {
    letters_note_removal(letters, letter->number);
    letters->count--;
    letters->bytes -= letter->event.chunk->records.size;
    letter_free(letter);
}

void letters_free(struct letters *letters) {
    letters_unblock_rows(letters);
    LIST_EACH (link, &letters->all) {
        letter_free(LETTER_OF(link));
    }
    buffer_free(&letters->unsaved);
}
