/* Items: what one journal event is to a feed. Its parts are numbered from 1, whatever the filter.
 *
 *   insert, delete, truncate, table made or dropped   1
 *   update                                            1; or 1 delete, 2 create, for a new key or
 *                                                     tenant
 *   a changed table                                   one for each old column, then each new one,
 *                                                     then a notice; those that say something are
 *                                                     items
 *   ...that leaves the feed, or its collection        1 a notice, 2 the table's delete
 *   ...that enters either                             the table's create, then a notice
 *
 * A notice is an `incomplete` update of the table, for every site: its rows may differ from what
 * the changes have told. A row change that was captured without its tenant or key is one too. An
 * update that lacks only the old tenant or key is 1 that, and 2 itself.
 */
#pragma once

#include "consumers/feed/envelope/collections.h"
#include "pipeline/event/table_change.h"

enum operation { OPERATION_CREATE, OPERATION_UPDATE, OPERATION_DELETE, OPERATION_COUNT };
enum subject { SUBJECT_ROW, SUBJECT_TABLE, SUBJECT_COLUMN };

/* Ends with NULL. */
extern const char *const operation_names[];

struct envelope_item {
    enum subject subject;
    enum operation operation;
    struct slice row;                /* the image that it is about */
    struct slice other_row;          /* the event's other image */
    const struct relation *relation; /* the version of the table that it is about */
    struct collection *collection;   /* of that; valid until the next item is read */
    const struct column *column;     /* for SUBJECT_COLUMN */
    const char *other_name;          /* of a column that was renamed */
    bool incomplete;                 /* the collection should be reloaded */
};

/* No part of the event has a higher number. */
uint64_t item_last_part(const struct collections *collections, const struct event *event);
/* False if that part is no item. */
bool item_read(struct collections *collections, const struct event *event, uint64_t part,
               struct envelope_item *item);
/* An encoded column of its row; from the other image if this one does not carry it. */
struct slice item_column(const struct envelope_item *item, size_t column);

/* table_item.c: the same for schema events. */

uint64_t table_item_last_part(const struct collections *collections, const struct event *schema);
bool table_item_read(struct collections *collections, const struct event *schema, uint64_t part,
                     struct envelope_item *item);
/* What the event does to the rows that the feed shows. */
struct table_change table_item_change(struct collections *collections, const struct event *schema);

static inline struct envelope_item item_notice(const struct relation *relation) {
    return (struct envelope_item){SUBJECT_TABLE, OPERATION_UPDATE, .relation = relation,
                                  .incomplete = true};
}
