#include "modules/cdc/postgres/shapes.h"

#include "modules/cdc/event/mask.h"

/* A commit's time is taken a little before it is visible. */
enum { COMMIT_MARGIN_US = 1000000 };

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

static size_t place_of(const struct pg_shapes *shapes, Oid oid) {
    size_t low = 0, high = shapes->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (shapes->items[middle]->oid < oid)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct pg_shape *find_or_add(struct pg_shapes *shapes, Oid oid) {
    size_t place = place_of(shapes, oid);
    if (place == shapes->count || shapes->items[place]->oid != oid) {
        shapes->items = memory_resize(shapes->items, ++shapes->count, sizeof *shapes->items);
        memmove(shapes->items + place + 1, shapes->items + place,
                (shapes->count - place - 1) * sizeof *shapes->items);
        shapes->items[place] = memory_alloc(sizeof(struct pg_shape));
        shapes->items[place]->oid = oid;
    }
    return shapes->items[place];
}

/* Whether `name` means this table, which may be gone by now, and not one of a similar name. */
static bool is_meant(const struct pg_session *session, struct relation *relation,
                     const char *name) {
    if (!relation_matches(relation, name) && !strchr(name, '"'))
        return false;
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
        if (is_meant(session, relation, name->valuestring))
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
    struct pg_shape *shape = shapes->described = find_or_add(shapes, message->oid);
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
    shape->captured = !is_own && (shape->named || shape->captured ||
                                  pg_catalog_find(&session->catalog, shape->oid));
}

struct pg_shape *pg_shapes_find(struct pg_shapes *shapes, Oid oid, bool of_row) {
    /* Before a partition's first row, pgoutput describes the root and then the partition. */
    if (shapes->described && of_row && shapes->described->oid != oid)
        shapes->described->root = oid;
    shapes->described = NULL;
    size_t place = place_of(shapes, oid);
    return place < shapes->count && shapes->items[place]->oid == oid ? shapes->items[place] : NULL;
}

static struct error *recall_types(struct pg_shapes *shapes, struct pg_session *session) {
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

/* What is known of a table besides its description; either may be NULL. */
struct guides {
    const struct pg_table *now;
    const struct relation *recorded;
};

static const struct column *column_in(const struct relation *relation, const char *name) {
    return relation ? relation_column(relation, name) : NULL;
}

/* For a column that has since changed its type, or is gone. */
static struct error *add_past_column(struct pg_table *table, struct pg_session *session,
                                     const char *name, struct pg_column sent,
                                     const struct column *recorded) {
    const struct pg_type *type;
    TRY(pg_type_find(session->sql, sent.type_oid, &type));
    if (type->recalled)
        return pg_table_add_column(table, session->sql, name, sent.type_oid, sent.modifier,
                                   recorded ? recorded->type : type->recalled);
    struct buffer sql = {0};
    buffer_printf(&sql, "SELECT format_type(%u, %d)", sent.type_oid, sent.modifier);
    PGresult *result;
    TRY(pg_run(session->sql, &result, &sql));
    struct error *error = pg_table_add_column(table, session->sql, name, sent.type_oid,
                                              sent.modifier, pg_text(result, 0, 0));
    PQclear(result);
    return error;
}

static struct error *add_column(struct pg_shape *shape, struct pg_session *session, size_t place,
                                struct guides guides) {
    const struct column *described = &shape->sent.relation->columns[place];
    struct pg_column sent = shape->sent.columns[place];
    const struct column *now = column_in(guides.now ? guides.now->relation : NULL, described->name);
    const struct column *recorded = column_in(guides.recorded, described->name);
    const struct pg_column *type =
        now ? &guides.now->columns[now - guides.now->relation->columns] : NULL;
    if (type && type->type_oid == sent.type_oid && type->modifier == sent.modifier)
        TRY(pg_table_add_column(&shape->table, session->sql, described->name, sent.type_oid,
                                sent.modifier, now->type));
    else
        TRY(add_past_column(&shape->table, session, described->name, sent, recorded));
    struct column *column = &shape->table.relation->columns[place];
    column->not_null = now ? now->not_null : recorded && recorded->not_null;
    column->default_is_call = now ? now->default_is_call : recorded && recorded->default_is_call;
    /* A root's own replica identity says nothing of what its partitions send. */
    column->identity = now && guides.now->partitioned ? now->identity : described->identity;
    return NULL;
}

static void narrow_identity(const struct pg_shapes *shapes, struct pg_shape *root) {
    const struct relation *relation = root->table.relation;
    for (size_t i = 0; i < shapes->count; i++) {
        const struct pg_shape *leaf = shapes->items[i];
        if (leaf->root != root->oid || leaf->identity == PGOUTPUT_IDENTITY_FULL)
            continue;
        for (size_t place = 0; place < relation->column_count; place++) {
            struct column *column = &relation->columns[place];
            const struct column *sent =
                column->identity ? relation_column(leaf->sent.relation, column->name) : NULL;
            column->identity = sent && sent->identity;
        }
    }
}

/* Takes the guide's key, unless the table of this time cannot have had it. */
static bool copy_key(struct pg_shape *shape, const struct relation *guide) {
    const struct relation *sent = shape->sent.relation;
    size_t size = 0, flagged = 0, shared = 0;
    for (const struct column *key; guide && (key = relation_key(guide, size + 1)); size++) {
        const struct column *column = relation_column(sent, key->name);
        if (!column)
            return false;
        shared += column->identity;
    }
    for (size_t i = 0; i < sent->column_count; i++)
        flagged += sent->columns[i].identity;
    /* The default identity is the primary key, unless that is deferrable. */
    bool is_other = shape->identity == PGOUTPUT_IDENTITY_DEFAULT && flagged &&
                    (shared != size || flagged != size);
    if (size == 0 || is_other)
        return false;
    for (size_t i = 0; i < sent->column_count; i++) {
        const struct column *column = relation_column(guide, sent->columns[i].name);
        shape->table.relation->columns[i].key = column ? column->key : 0;
    }
    return true;
}

static void choose_key(struct pg_shape *shape, struct guides guides) {
    const struct relation *now = guides.now ? guides.now->relation : NULL;
    bool has_none_now = now && !relation_key(now, 1);
    if (copy_key(shape, now) || (!has_none_now && copy_key(shape, guides.recorded)) ||
        shape->identity == PGOUTPUT_IDENTITY_FULL)
        return;
    unsigned place = 0;
    for (size_t i = 0; i < shape->sent.relation->column_count; i++)
        if (shape->sent.relation->columns[i].identity)
            shape->table.relation->columns[i].key = ++place;
}

static struct error *complete(struct pg_shapes *shapes, struct pg_shape *shape,
                              struct pg_session *session, const struct pg_table *now) {
    const struct relation *sent = shape->sent.relation;
    struct journal_writer *journal = session->capture->journal;
    struct guides guides = {now, journal_relation(journal, sent->schema, sent->table)};
    TRY(recall_types(shapes, session));
    shape->table.relation = relation_create(sent->schema, sent->table);
    for (size_t i = 0; i < sent->column_count; i++)
        TRY(add_column(shape, session, i, guides));
    narrow_identity(shapes, shape);
    choose_key(shape, guides);
    struct relation *draft = shape->table.relation;
    shape->table.relation = NULL;
    return journal_define(journal, draft, NULL, &shape->table.relation);
}

struct error *pg_shape_define(struct pg_shapes *shapes, struct pg_shape *shape,
                              struct pg_session *session, const struct transaction *transaction) {
    TRY(pg_session_sql(session));
    const struct pg_table *known = pg_catalog_find(&session->catalog, shape->oid);
    if (known && transaction->time_us < session->catalog.read_at_us - COMMIT_MARGIN_US)
        return complete(shapes, shape, session, known);
    TRY(pg_await_visible(session->sql, (uint32_t)transaction->xid,
                         session->server.any_standby_counts));
    struct pg_catalog fresh = {0};
    struct error *error =
        pg_catalog_read_tables(session->sql, &(struct relations){&shape->sent.relation, 1}, &fresh);
    if (!error)
        error = complete(shapes, shape, session, pg_catalog_find(&fresh, shape->oid));
    pg_catalog_free(&fresh);
    return error;
}

void pg_shapes_free(struct pg_shapes *shapes) {
    for (size_t i = 0; i < shapes->count; i++) {
        pg_table_free(&shapes->items[i]->sent);
        pg_table_free(&shapes->items[i]->table);
        free(shapes->items[i]);
    }
    free(shapes->items);
    buffer_free(&shapes->types);
}
