#include "pipeline/postgres/shapes.h"

#include "pipeline/event/mask.h"
#include "pipeline/postgres/names.h"

static char *copy_name(struct pg_session *session, const char *name) {
    return text_copy(pg_to_utf8(&session->link->encoding, slice_of(name)).data);
}

struct relation *pg_shape_names(struct pg_session *session,
                                const struct pgoutput_message *message) {
    char *schema = copy_name(session, message->schema), *table = copy_name(session, message->name);
    struct relation *relation = relation_create(schema, table);
    free(schema);
    free(table);
    const cJSON *mask = session->source->mask;
    const struct pg_table *known = pg_catalog_find(&session->catalog, message->oid);
    if (known && mask_names_table(mask, known->relation) && !mask_names_table(mask, relation)) {
        relation_release(relation);
        relation = relation_create(known->relation->schema, known->relation->table);
    }
    relation->id = message->oid;
    struct bytes in = bytes_of(message->items);
    for (uint32_t i = 0; i < message->count; i++) {
        struct pgoutput_column column = pgoutput_column(&in);
        char *name = copy_name(session, column.name);
        relation_add_column(relation, name, "")->identity = column.in_identity;
        free(name);
    }
    return relation;
}

/* Whether `name` means this table, which may be gone by now, and not one of a similar name. */
static bool is_meant(const struct pg_session *session, struct relation *relation,
                     const char *name) {
    if (!relation_matches(relation, name) && !strchr(name, '"'))
        return false;
    if (strcmp(name, relation->name) == 0)
        return true;
    struct relation *meant;
    struct error *error = pg_resolve(&(struct relations){&relation, 1}, name, &meant);
    bool fits = !error;
    if (fits && !(error = pg_resolve(&session->catalog.relations, name, &meant)))
        fits = strcmp(meant->name, relation->name) == 0;
    error_free(error);
    return fits;
}

static bool is_named(const struct pg_session *session, struct relation *relation) {
    CONFIG_EACH (name, session->source->tables)
        if (pg_pattern_covers(name->valuestring, relation) ||
            is_meant(session, relation, name->valuestring))
            return true;
    /* A former publication may send more than the source captures. */
    return !session->source->tables &&
           (!session->handover || pg_catalog_find(&session->catalog, relation->id));
}

void pg_shapes_learn(struct pg_shapes *shapes, struct pg_session *session,
                     const struct pgoutput_message *message) {
    if (message->kind == PGOUTPUT_TYPE) {
        if (!shapes->types.size || !memmem(shapes->types.data, shapes->types.size,
                                           message->body.data, message->body.size)) {
            bytes_put_fixed(&shapes->types, message->body.size + 1, sizeof(uint32_t));
            buffer_put_byte(&shapes->types, PGOUTPUT_TYPE);
            buffer_put(&shapes->types, message->body.data, message->body.size);
        }
        return;
    }
    struct pg_shape *shape = map_put_number(&shapes->by_oid, message->oid, sizeof *shape);
    shape->oid = message->oid;
    shapes->described = shape;
    pg_table_free(&shape->sent);
    pg_table_free(&shape->table);
    struct relation *relation = shape->sent.relation = pg_shape_names(session, message);
    shape->sent.columns = memory_alloc((message->count + 1) * sizeof *shape->sent.columns);
    struct bytes in = bytes_of(message->items);
    for (uint32_t i = 0; i < message->count; i++) {
        struct pgoutput_column column = pgoutput_column(&in);
        shape->sent.columns[i] = (struct pg_column){column.type, column.modifier, NULL};
    }
    shape->root = 0;
    shape->identity = message->identity;
    bool is_own = text_has_prefix(relation->table, PG_OWN_PREFIX);
    shape->named = !is_own && is_named(session, relation);
    struct relation *recorded = journal_relation_by_id(session->capture->journal, shape->oid);
    shape->captured = !is_own && (shape->named ||
                                  (recorded && (shape->captured || is_named(session, recorded))) ||
                                  pg_catalog_find(&session->catalog, shape->oid));
    shape->settlements = session->settlements;
}

/* Renaming a schema or a type brings no new message, and neither does a change of what is captured.
 */
void pg_shape_follow(struct pg_shape *shape, const struct pg_session *session) {
    struct relation *recorded = journal_relation_by_id(session->capture->journal, shape->oid);
    shape->settlements = session->settlements;
    shape->captured = recorded || shape->named;
    if (!shape->table.relation || !recorded ||
        recorded->column_count != shape->table.relation->column_count) {
        pg_table_free(&shape->table);
        return;
    }
    relation_release(shape->table.relation);
    shape->table.relation = relation_retain(recorded);
}

struct pg_shape *pg_shapes_find(struct pg_shapes *shapes, Oid oid, bool of_row, Oid *partition) {
    /* Before a partition's first row, pgoutput describes the root and then the partition. */
    if (shapes->described && of_row && shapes->described->oid != oid) {
        shapes->described->root = oid;
        *partition = shapes->described->oid;
    }
    shapes->described = NULL;
    return map_find_number(&shapes->by_oid, oid);
}

struct error *pg_shapes_recall_types(struct pg_shapes *shapes, struct pg_session *session) {
    struct bytes in = bytes_of(buffer_slice(&shapes->types));
    struct pgoutput_message type;
    while (pgoutput_parse(bytes_take(&in, bytes_u32(&in)), false, &type)) {
        char *schema = copy_name(session, type.schema), *name = copy_name(session, type.name);
        struct error *error = pg_type_recall(session->sql, type.oid, schema, name);
        free(schema);
        free(name);
        TRY(error);
    }
    buffer_clear(&shapes->types);
    return NULL;
}

void pg_shapes_free(struct pg_shapes *shapes) {
    MAP_EACH (struct pg_shape, shape, &shapes->by_oid) {
        pg_table_free(&shape->sent);
        pg_table_free(&shape->table);
    }
    map_clear(&shapes->by_oid);
    buffer_free(&shapes->types);
}
