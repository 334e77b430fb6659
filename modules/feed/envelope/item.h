/* Items: what one journal event is to a feed. Its parts are numbered from 1, whatever the filter.
 *
 *   insert, delete, truncate, table made or dropped   1
 *   update                                            1; or 1 delete, 2 create, for a new key or
 *                                                     tenant
 *   changed columns                                   one for each old column, then each new one;
 *                                                     only those that differ are items
 *   ...that take the table out of the feed            1 `incomplete`, 2 the table's delete
 *   ...that bring it in                               1 the table's create, 2 `incomplete`
 *
 * A row change that was captured without its tenant can be shown to no site, so it is an
 * `incomplete` update of the table, for them all. An update that lacks only the old tenant is 1
 * that, and 2 itself.
 */
#pragma once

#include "modules/cdc/event/event.h"
#include "modules/feed/envelope/collections.h"

enum operation { OPERATION_CREATE, OPERATION_UPDATE, OPERATION_DELETE, OPERATION_COUNT };
enum subject { SUBJECT_ROW, SUBJECT_TABLE, SUBJECT_COLUMN };

/* Ends with NULL. */
extern const char *const operation_names[];

struct item {
    enum subject subject;
    enum operation operation;
    struct slice row;            /* the image that it is about */
    struct slice other_row;      /* the event's other image */
    const struct column *column; /* for SUBJECT_COLUMN */
    bool incomplete;
};

/* No part of the event has a higher number. */
uint64_t item_last_part(const struct collection *collection, const struct event *event);
/* False if that part is no item. */
bool item_read(const struct collection *collection, const struct event *event, uint64_t part,
               struct item *item);
/* An encoded column of its row; from the other image if this one does not carry it. */
struct slice item_column(const struct item *item, size_t column);
