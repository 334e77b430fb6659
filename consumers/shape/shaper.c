#include "consumers/shape/shaper.h"

#include <sys/param.h>

#include "pipeline/event/describe.h"
#include "runtime/script/script.h"

enum { SHAPED_CHUNK_BYTES = 32 << 10 };

enum match { MATCH_NO, MATCH_YES, MATCH_UNKNOWN };

void shaper_free(struct shaper *shaper) {
    MAP_EACH (struct table_shape, shape, &shaper->shapes.map)
        table_shape_free(shape, shaper->sandbox);
    map_cache_clear(&shaper->shapes);
    script_destroy(shaper->sandbox);
    chunk_release(shaper->chunk);
    buffer_free(&shaper->old_row);
    buffer_free(&shaper->tested);
    buffer_free(&shaper->rows);
    cJSON_Delete(shaper->rules.known);
}

/* A problem may go away when the source's tables change, so it is looked for anew each time. */
static struct table_shape *find_shape(struct shaper *shaper, const struct relation *relation) {
    struct table_shape *shape = map_cache_find(&shaper->shapes, relation->serial);
    if (shape && !shape->problem)
        return shape;
    if (!shape)
        shape = map_cache_add(&shaper->shapes, relation->serial, sizeof *shape);
    table_shape_free(shape, shaper->sandbox);
    *shape = rules_resolve(&shaper->rules, relation);
    return shape;
}

const struct table_shape *shaper_shape(struct shaper *shaper, const struct relation *relation) {
    return find_shape(shaper, relation);
}

struct relation *shaper_definition(struct shaper *shaper, struct relation *relation) {
    struct relation *shaped = find_shape(shaper, relation)->relation;
    return shaped ? shaped : relation;
}

/* Appends the columns that are picked. Returns the tag of one that was not sent, or VALUE_NULL. */
static enum value_tag put_picked(struct buffer *out, const bool *is_picked, struct slice row) {
    enum value_tag lacking = VALUE_NULL;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; bytes_left(&in); i++) {
        struct slice value = value_take(&in);
        if (!is_picked[i])
            continue;
        buffer_put(out, value.data, value.size);
        lacking = value_is_sent(value_tag_of(value)) ? lacking : value_tag_of(value);
    }
    return lacking;
}

static bool lacks_kept(const struct table_shape *shape, struct slice row) {
    for (struct unchanged walk = unchanged_in(row); unchanged_next(&walk);)
        if (shape->is_kept[walk.column])
            return true;
    return false;
}

static struct error *match_row(struct shaper *shaper, struct table_shape *shape, struct slice row,
                               enum match *match) {
    bool holds = true;
    *match = MATCH_UNKNOWN;
    if (shape->where.text) {
        buffer_clear(&shaper->tested);
        enum value_tag lacking = put_picked(&shaper->tested, shape->is_read, row);
        if (lacking != VALUE_NULL)
            return NULL;
        TRY(predicate_test(&shape->where, &shaper->sandbox, buffer_slice(&shaper->tested), &holds));
    }
    *match = holds ? MATCH_YES : MATCH_NO;
    return NULL;
}

/* If `where` fails on an old row, delivery goes on. The result is MATCH_UNKNOWN, since the
 * consumer's copy may or may not have that row. */
static enum match match_old_row(struct shaper *shaper, struct table_shape *shape,
                                struct slice row) {
    enum match match;
    error_free(match_row(shaper, shape, row, &match));
    return match;
}

/* The old row of an update. Postgres sends none if the replica identity did not change, so this
 * builds one from the identity columns of the new row, with the others marked as unsent. */
static struct slice old_row_of(struct shaper *shaper, const struct event *update) {
    if (update->before.data)
        return update->before;
    struct bytes in = bytes_of(update->after);
    buffer_clear(&shaper->old_row);
    for (size_t i = 0; i < update->relation->column_count; i++) {
        struct slice value = value_take(&in);
        if (update->relation->columns[i].identity)
            buffer_put(&shaper->old_row, value.data, value.size);
        else
            value_put_tag(&shaper->old_row, VALUE_UNSENT);
    }
    return buffer_slice(&shaper->old_row);
}

/* Applies `where` to an update, which may turn it into an insert or a delete, or drop it. If it is
 * unknown whether the old row matched, the result must be right whether or not the copy has the
 * row. So it is either a whole row or a delete.
 *
 * Missing values are fetched from the table, which finds nothing if the row has since been deleted
 * or given another key. A later event then corrects the copy: that delete, or that change of key,
 * for which the row is fetched again. */
static struct error *filter_update(struct shaper *shaper, struct table_shape *shape,
                                   struct event *event, enum unchanged_policy policy,
                                   enum shaped *shaped) {
    enum match is;
    TRY(match_row(shaper, shape, event->after, &is));
    struct slice old_row = shape->where.text ? old_row_of(shaper, event) : event->before;
    enum match was = match_old_row(shaper, shape, old_row);
    bool may_be_new = was != MATCH_YES || (shape->where.text && event->before.data);
    bool is_partial = is == MATCH_YES && (may_be_new || policy == UNCHANGED_ALWAYS) &&
                      lacks_kept(shape, event->after);
    if (policy != UNCHANGED_NEVER && (is == MATCH_UNKNOWN || is_partial)) {
        *shaped = SHAPED_INCOMPLETE;
    } else if (is != MATCH_YES) {
        *shaped = was == MATCH_NO ? SHAPED_DROPPED : SHAPED_KEPT;
        event->op = OP_DELETE;
        event->before = old_row;
        event->after = (struct slice){0};
    } else if (was == MATCH_NO) {
        event->op = is_partial ? OP_UPDATE : OP_INSERT;
        event->before = (struct slice){0};
    }
    return NULL;
}

static struct error *filter(struct shaper *shaper, struct table_shape *shape, struct event *event,
                            enum unchanged_policy policy, enum shaped *shaped) {
    enum match match = MATCH_YES;
    *shaped = SHAPED_KEPT;
    if (event->op == OP_UPDATE)
        return filter_update(shaper, shape, event, policy, shaped);
    if (event->op == OP_DELETE)
        match = match_old_row(shaper, shape, event->before);
    else if (event->after.data)
        TRY(match_row(shaper, shape, event->after, &match));
    if (match == MATCH_UNKNOWN && event->op != OP_DELETE)
        return error_new(ERROR_INVALID, "it reads a column that the source did not send");
    *shaped = match == MATCH_NO ? SHAPED_DROPPED : SHAPED_KEPT;
    return NULL;
}

static struct error *name_row(struct error *error, const struct table_shape *shape,
                              const struct event *event) {
    if (!error)
        return NULL;
    struct buffer row = {0};
    event_describe(&row, event);
    error = error_wrap(error, "tables: %s: `where` fails on %s", shape->rule->string,
                       buffer_text(&row));
    buffer_free(&row);
    return error;
}

/* Points the event's rows at copies in `shaper->rows` that have only the kept columns. */
static void narrow(struct shaper *shaper, const struct table_shape *shape, struct event *event) {
    struct buffer *rows = &shaper->rows;
    event->relation = shape->relation;
    buffer_clear(rows);
    buffer_reserve(rows, 1);
    put_picked(rows, shape->is_kept, event->before);
    size_t split = rows->size;
    put_picked(rows, shape->is_kept, event->after);
    event->before = (struct slice){event->before.data ? rows->data : NULL, split};
    event->after =
        (struct slice){event->after.data ? rows->data + split : NULL, rows->size - split};
}

/* A large value that is neither kept nor read is not worth fetching. */
static void list_needed(struct shaper *shaper, const struct table_shape *shape,
                        struct event *event) {
    struct bytes in = bytes_of(event->after);
    buffer_clear(&shaper->rows);
    for (size_t i = 0; bytes_left(&in); i++) {
        struct slice value = value_take(&in);
        if (shape->is_kept[i] || shape->is_read[i] || value_tag_of(value) != VALUE_UNCHANGED)
            buffer_put(&shaper->rows, value.data, value.size);
        else
            value_put_tag(&shaper->rows, VALUE_UNSENT);
    }
    event->after = buffer_slice(&shaper->rows);
}

static void hold_bytes(struct shaper *shaper, struct slice *bytes) {
    if (!bytes->data)
        return;
    bytes->data = memcpy(shaper->chunk->records.data + shaper->used, bytes->data, bytes->size);
    shaper->used += bytes->size;
}

static void hold_relation(struct chunk *chunk, struct relation *relation) {
    for (size_t i = chunk->relations.count; i-- > 0;)
        if (chunk->relations.items[i] == relation)
            return;
    if (relation)
        relations_add(&chunk->relations, relation);
}

/* Moves all that the event borrows into a chunk, as a queue expects. That chunk is never walked,
 * and has its full size from the start, so its bytes stay where they are. */
static void hold(struct shaper *shaper, struct event *event) {
    struct slice *parts[] = {&event->before, &event->after, &event->change,
                             &event->transaction.context};
    size_t size = 1;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        size += parts[i]->size;
    struct chunk *full = NULL;
    if (!shaper->chunk || shaper->used + size > shaper->chunk->records.size) {
        full = shaper->chunk;
        shaper->chunk = chunk_finish(&(struct chunk_builder){0}, 0);
        shaper->used = 0;
        buffer_reserve(&shaper->chunk->records, MAX(size, SHAPED_CHUNK_BYTES));
        shaper->chunk->records.size = MAX(size, SHAPED_CHUNK_BYTES);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        hold_bytes(shaper, parts[i]);
    shaper->used++; /* so that events without bytes fill it too */
    hold_relation(shaper->chunk, event->relation);
    hold_relation(shaper->chunk, event->previous);
    event->chunk = shaper->chunk;
    chunk_release(full);
}

static struct error *apply_to_schema(struct shaper *shaper, struct event *event) {
    struct relation *previous =
        event->previous ? relation_retain(shaper_definition(shaper, event->previous)) : NULL;
    const struct table_shape *shape = find_shape(shaper, event->relation);
    bool matters = !event->dropped && rules_want(&shaper->rules, event->relation);
    event->previous = previous;
    event->relation = shape->relation ? shape->relation : event->relation;
    hold(shaper, event);
    relation_release(previous);
    return matters ? error_copy(shape->problem) : NULL;
}

struct error *shaper_apply(struct shaper *shaper, struct event *event, enum unchanged_policy policy,
                           enum shaped *shaped) {
    *shaped = SHAPED_KEPT;
    if (event->op == OP_SCHEMA)
        return apply_to_schema(shaper, event);
    if (event->op == OP_MESSAGE)
        return NULL;
    struct table_shape *shape = find_shape(shaper, event->relation);
    TRY(error_copy(shape->problem));
    if (!shape->rule) {
        if (policy == UNCHANGED_ALWAYS && event->op == OP_UPDATE && row_has_unchanged(event->after))
            *shaped = SHAPED_INCOMPLETE;
        else if (policy == UNCHANGED_NEVER)
            /* Its row is in the fetch's buffer, which will be freed, so it is copied. */
            hold(shaper, event);
        return NULL;
    }
    TRY(name_row(filter(shaper, shape, event, policy, shaped), shape, event));
    if (*shaped == SHAPED_DROPPED)
        return NULL;
    if (*shaped == SHAPED_INCOMPLETE)
        list_needed(shaper, shape, event);
    else
        narrow(shaper, shape, event);
    hold(shaper, event);
    return NULL;
}

static bool passes_again(struct shaper *shaper, struct table_shape *shape, struct event *event) {
    size_t reads = (size_t)cJSON_GetArraySize(json_get(shape->rule, "reads"));
    enum shaped shaped = SHAPED_DROPPED;
    if (shape->where.columns->column_count < reads)
        return false;
    struct error *error = filter(shaper, shape, event, UNCHANGED_NEVER, &shaped);
    bool passes = !error && shaped == SHAPED_KEPT;
    error_free(error);
    return passes;
}

/* The old rule has already removed columns from the event. rules_resolve may report those as
 * missing, so the shape's `problem` is ignored here. */
bool shaper_reapply(struct shaper *shaper, const struct relation *table, bool filters,
                    struct event *event) {
    struct relation *relation = relation_copy_as(event->relation, table->schema, table->table);
    relation->id = event->relation->id;
    event->relation = relation;
    struct table_shape shape = rules_resolve(&shaper->rules, relation);
    bool is_kept = !shape.rule || !filters || passes_again(shaper, &shape, event);
    if (shape.rule)
        narrow(shaper, &shape, event);
    hold(shaper, event);
    table_shape_free(&shape, shaper->sandbox);
    relation_release(relation);
    return is_kept;
}

static struct error *put_rows(struct shaper *shaper, struct chunk *chunk,
                              struct chunk_builder *builder) {
    struct chunk_cursor cursor;
    uint64_t next_ordinal = UINT64_MAX;
    int64_t time_us = 0;
    for (chunk_cursor_init(&cursor, chunk); chunk_next(&cursor);) {
        struct event row = cursor.event;
        struct table_shape *shape = find_shape(shaper, row.relation);
        enum shaped shaped;
        TRY(error_copy(shape->problem));
        TRY(name_row(filter(shaper, shape, &row, UNCHANGED_NEVER, &shaped), shape, &row));
        if (shaped == SHAPED_DROPPED)
            continue;
        if (row.ordinal != next_ordinal || row.transaction.time_us != time_us)
            chunk_put_transaction(builder, &row.transaction, row.ordinal);
        next_ordinal = row.ordinal + 1;
        time_us = row.transaction.time_us;
        narrow(shaper, shape, &row);
        chunk_put_event(builder, &row);
    }
    return NULL;
}

struct error *shaper_apply_rows(struct shaper *shaper, struct chunk **chunk) {
    if (!(*chunk)->count)
        return NULL;
    const struct table_shape *shape = find_shape(shaper, (*chunk)->relations.items[0]);
    if (!shape->rule)
        return error_copy(shape->problem);
    struct chunk_builder builder = {0};
    struct error *error = put_rows(shaper, *chunk, &builder);
    struct chunk *shaped = chunk_finish(&builder, (*chunk)->first_sequence);
    chunk_release(*chunk);
    *chunk = shaped;
    return error;
}
