#include "pipeline/postgres/define.h"

#include "pipeline/event/mask.h"
#include "pipeline/postgres/attnums.h"
#include "pipeline/postgres/settle.h"
#include "pipeline/postgres/watch.h"
#include "runtime/base/clock.h"
#include "runtime/json/parser.h"

enum { VISIBLE_WAIT_MS = 5000, VISIBLE_BRIEF_MS = 100, VISIBLE_POLL_MS = 2 };

/* What is known of a table besides its description; either table may be NULL. */
struct guides {
    const struct pg_table *now;
    const struct relation *recorded;
    bool key_has_lasted; /* the catalog's key was in force at every change that is yet to come */
};

static const struct column *column_in(const struct relation *relation,
                                      const struct column *column) {
    return relation ? relation_twin(relation, column) : NULL;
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

static struct error *add_column(struct pg_shape *shape, struct pg_session *session, size_t ordinal,
                                struct guides guides) {
    const struct column *described = &shape->sent.relation->columns[ordinal];
    struct pg_column sent = shape->sent.columns[ordinal];
    const struct column *now = column_in(guides.now ? guides.now->relation : NULL, described);
    const struct column *recorded = column_in(guides.recorded, described);
    const struct pg_column *type =
        now ? &guides.now->columns[now - guides.now->relation->columns] : NULL;
    if (type && type->type_oid == sent.type_oid && type->modifier == sent.modifier)
        TRY(pg_table_add_column(&shape->table, session->sql, described->name, sent.type_oid,
                                sent.modifier, now->type));
    else
        TRY(add_past_column(&shape->table, session, described->name, sent, recorded));
    struct column *column = &shape->table.relation->columns[ordinal];
    column->id = described->id;
    /* A constraint that the catalog has gained may be later than this change. */
    column->not_null =
        (now || recorded) && (!now || now->not_null) && (!recorded || recorded->not_null);
    column->default_is_call = now ? now->default_is_call : recorded && recorded->default_is_call;
    /* A root's own replica identity says nothing of what its partitions send. */
    column->identity = now && guides.now->partitioned ? now->identity : described->identity;
    return NULL;
}

static void narrow_identity(const struct pg_shapes *shapes, struct pg_shape *root) {
    const struct relation *relation = root->table.relation;
    MAP_EACH (const struct pg_shape, leaf, &shapes->by_oid) {
        if (leaf->root != root->oid || leaf->identity == PGOUTPUT_IDENTITY_FULL)
            continue;
        for (size_t ordinal = 0; ordinal < relation->column_count; ordinal++) {
            struct column *column = &relation->columns[ordinal];
            const struct column *sent =
                column->identity ? relation_column(leaf->sent.relation, column->name) : NULL;
            column->identity = sent && sent->identity;
        }
    }
}

/* Whether the columns that the message flags as the replica identity are just the guide's key. */
static bool flags_key_of(const struct pg_shape *shape, const struct relation *guide) {
    const struct relation *sent = shape->sent.relation;
    if (!guide || shape->identity == PGOUTPUT_IDENTITY_FULL)
        return false;
    unsigned flagged = 0;
    for (size_t i = 0; i < sent->column_count; i++) {
        const struct column *column = relation_twin(guide, &sent->columns[i]);
        if (sent->columns[i].identity != (column && column->key))
            return false;
        flagged += sent->columns[i].identity;
    }
    return !relation_key(guide, flagged + 1);
}

static bool has_key_of(const struct pg_shape *shape, const struct relation *guide) {
    const struct column *key;
    for (unsigned ordinal = 1; (key = relation_key(guide, ordinal)); ordinal++)
        if (!relation_twin(shape->sent.relation, key))
            return false;
    return relation_key(guide, 1);
}

/* The catalog's key may have been added after this change, whose rows could then have NULLs or
 * duplicates in it. So a key is used only if the message flags its columns, or if it is known to
 * have been in force throughout. Otherwise it arrives later, with the schema event for the
 * catalog. */
static void choose_key(struct pg_shape *shape, struct guides guides) {
    const struct relation *sent = shape->sent.relation, *guide = NULL;
    const struct relation *now = guides.now ? guides.now->relation : NULL;
    if ((now && guides.key_has_lasted && has_key_of(shape, now)) || flags_key_of(shape, now))
        guide = now;
    else if (flags_key_of(shape, guides.recorded))
        guide = guides.recorded;
    unsigned ordinal = 0;
    for (size_t i = 0; i < sent->column_count; i++) {
        struct column *column = &shape->table.relation->columns[i];
        const struct column *known = column_in(guide, &sent->columns[i]);
        column->key = known ? known->key : 0;
        column->deferrable = known && known->deferrable && guides.key_has_lasted;
        if (!guide && sent->columns[i].identity && shape->identity != PGOUTPUT_IDENTITY_FULL)
            column->key = ++ordinal;
    }
}

static struct error *complete(struct pg_shapes *shapes, struct pg_shape *shape,
                              struct pg_session *session, struct guides guides) {
    const struct relation *sent = shape->sent.relation;
    shape->table.relation = relation_create(sent->schema, sent->table);
    shape->table.relation->table_id = shape->oid;
    for (size_t i = 0; i < sent->column_count; i++)
        TRY(add_column(shape, session, i, guides));
    narrow_identity(shapes, shape);
    choose_key(shape, guides);
    return NULL;
}

/* Whether the catalog shows the table just as the message does. */
static bool is_as_now(const struct pg_shape *shape, const struct pg_table *now) {
    const struct relation *sent = shape->sent.relation;
    if (!now || strcmp(sent->name, now->relation->name) != 0 ||
        sent->column_count != now->relation->column_count)
        return false;
    for (size_t i = 0; i < sent->column_count; i++) {
        const struct column *column = &now->relation->columns[i];
        if (strcmp(sent->columns[i].name, column->name) != 0 || sent->columns[i].id != column->id ||
            shape->sent.columns[i].type_oid != now->columns[i].type_oid ||
            shape->sent.columns[i].modifier != now->columns[i].modifier)
            return false;
    }
    return true;
}

/* Judges a definition that differs from the journal's. If the catalog shows the same definition,
 * one schema event covers both the message and the catalog, and `*adopts` is set. That event may
 * come before the stream has passed the catalog. This is safe, because the rows that consumers then
 * read again are newer than the catalog. */
static struct error *judge(struct pg_session *session, const struct pg_shape *shape,
                           struct guides guides, const cJSON *facts, bool is_proved,
                           struct pg_verdict *verdict, bool *adopts) {
    const struct pg_fingerprint *was = pg_fingerprint_find(&session->fingerprints, shape->oid);
    *adopts = is_as_now(shape, guides.now);
    if (!guides.recorded)
        return pg_judge_new_table(session, shape->table.relation, facts, verdict);
    *adopts = *adopts && was && !guides.now->partitioned;
    if (!was || !guides.now)
        return NULL;
    struct pg_verdict found = PG_NOTHING_HAPPENED;
    pg_verdict_compare(&found, was, facts, NULL, guides.now->relation);
    pg_verdict_free(&found);
    *adopts &= !found.was_republished;
    if (!is_proved)
        pg_verdict_add(&found, ROWS_REWRITTEN,
                       "columns were dropped and added, in an unknown order");
    if (*adopts)
        verdict->whole = found.whole;
    verdict->judged_columns = found.judged_columns && (*adopts || found.whole.rows == ROWS_SAME);
    return NULL;
}

/* `fresh` has the table if it was read just now, and not as part of the session's catalog. */
static struct error *record(struct pg_session *session, struct pg_shape *shape,
                            struct guides guides, const cJSON *facts, bool is_proved,
                            struct pg_catalog *fresh, uint32_t xid) {
    struct relation *draft = shape->table.relation;
    mask_mark_present(session->source->mask, draft);
    bool has_changed = table_definition_differs(guides.recorded, draft), adopts = false;
    struct pg_verdict verdict = PG_NOTHING_HAPPENED;
    if (has_changed)
        TRY(judge(session, shape, guides, facts, is_proved, &verdict, &adopts));
    if (adopts)
        TRY(pg_adopt(session, guides.now));
    else if (!is_proved)
        pg_fingerprint_note(&session->fingerprints,
                            pg_fingerprint_find(&session->fingerprints, shape->oid), "doubtful",
                            cJSON_CreateTrue());
    if (has_changed || !is_proved) {
        pg_watch_invalidate(session->watch, xid);
        if (fresh->count && !session->watch->due)
            TRY(pg_watch_update(session->watch, &fresh->tables[0]));
    }
    shape->table.relation = NULL;
    return pg_record(session, draft, &verdict, &shape->table.relation);
}

static bool key_has_lasted(struct guides guides, const cJSON *earlier, const cJSON *facts) {
    if (!guides.recorded)
        return json_get_flag(facts, "key_is_original");
    return table_keeps_key(guides.recorded, guides.now->relation) &&
           (json_get_flag(facts, "key_is_original") || !json_get(earlier, "columns") ||
            json_get_integer(earlier, "key") == json_get_integer(facts, "key"));
}

static struct error *define_by_catalog(struct pg_shapes *shapes, struct pg_shape *shape,
                                       struct pg_session *session, const struct pg_table *now,
                                       struct pg_catalog *fresh, uint32_t xid) {
    const struct pg_fingerprint *was = pg_fingerprint_find(&session->fingerprints, shape->oid);
    struct guides guides = {
        .now = now, .recorded = journal_relation_by_id(session->capture->journal, shape->oid)};
    cJSON *facts = now ? json_parse_own(now->facts) : NULL,
          *earlier = was ? json_parse_own(was->facts) : NULL;
    guides.key_has_lasted = now && key_has_lasted(guides, earlier, facts);
    struct pg_evidence evidence = {guides.recorded, earlier, facts, xid};
    /* The attnums need no proof if the table is gone, or if its earlier ones are unknown, since
     * nothing is compared by them then. */
    bool is_proved =
        pg_find_attnums(shape->sent.relation, &evidence) || !now || !json_get(earlier, "columns");
    struct error *error = complete(shapes, shape, session, guides);
    if (!error)
        error = record(session, shape, guides, facts, is_proved, fresh, xid);
    cJSON_Delete(facts);
    cJSON_Delete(earlier);
    return error;
}

/* Postgres describes each table again on every connection, and after every ANALYZE. If the
 * description matches the journal's definition, this reuses that definition. It first checks that
 * no column was added, since one could have replaced a dropped column of the same name and type. */
static struct error *define_as_recorded(struct pg_shape *shape, struct pg_session *session) {
    struct relation *recorded = journal_relation_by_id(session->capture->journal, shape->oid);
    const struct pg_fingerprint *was = pg_fingerprint_find(&session->fingerprints, shape->oid);
    const struct relation *sent = shape->sent.relation;
    if (!recorded || !was || strcmp(recorded->name, sent->name) != 0 ||
        recorded->column_count != sent->column_count)
        return NULL;
    for (size_t i = 0; i < sent->column_count; i++) {
        struct pg_column *described = &shape->sent.columns[i];
        const struct column *column = &recorded->columns[i];
        TRY(pg_type_find(session->sql, described->type_oid, &described->type));
        if (strcmp(column->name, sent->columns[i].name) != 0 ||
            column->identity != sent->columns[i].identity || !pg_column_has_type(column, described))
            return NULL;
    }
    struct buffer sql = {0};
    buffer_printf(&sql,
                  "SELECT relnatts, key.oid FROM pg_class c LEFT JOIN pg_constraint key ON "
                  "conrelid = c.oid AND contype = 'p' WHERE c.oid = %u AND relkind = 'r'",
                  shape->oid);
    PGresult *result;
    TRY(pg_run(session->sql, &result, &sql));
    cJSON *facts = json_parse_own(was->facts);
    if (PQntuples(result) &&
        pg_integer(result, 0, 0) == cJSON_GetArraySize(json_get(facts, "columns")) &&
        pg_integer(result, 0, 1) == json_get_integer(facts, "key")) {
        size_t size = (sent->column_count + 1) * sizeof *shape->sent.columns;
        shape->table.columns = memcpy(memory_alloc(size), shape->sent.columns, size);
        shape->table.relation = relation_retain(recorded);
    }
    cJSON_Delete(facts);
    PQclear(result);
    return NULL;
}

/* A new table may bear the name of one that the session's catalog has not yet seen go. */
static struct error *refresh_holder(struct pg_session *session, const struct pg_shape *shape) {
    const struct relation *sent = shape->sent.relation;
    const struct relation *holder =
        journal_relation(session->capture->journal, sent->schema, sent->table);
    if (!holder || holder->table_id == shape->oid || !holder->table_id)
        return NULL;
    Oid oid = (Oid)holder->table_id;
    struct pg_catalog fresh = {0};
    struct error *error = pg_catalog_read_facts(session->source, session->sql, oid, &fresh);
    if (!error && fresh.count)
        error = pg_watch_update(session->watch, &fresh.tables[0]);
    else if (!error)
        pg_catalog_remove(&session->catalog, oid);
    pg_catalog_free(&fresh);
    return error;
}

/* A commit can be decoded before other sessions see it, for example while it waits for a
 * synchronous standby, which may be this source. This waits a while for it to become visible. If it
 * does not, the catalog may lack a migration that it made, so the fingerprint gets the note
 * `unseen`. */
static struct error *await_visible(struct pg_session *session, Oid oid, uint32_t xid) {
    int64_t deadline =
        clock_monotonic_ms() + (session->server.names_source ? VISIBLE_BRIEF_MS : VISIBLE_WAIT_MS);
    do {
        PGresult *result;
        TRY(pg_query(session->sql, &result, "SELECT pg_current_snapshot()", NULL));
        bool is_visible = pg_snapshot_shows(pg_text(result, 0, 0), xid);
        PQclear(result);
        if (is_visible)
            return NULL;
        TRY(interrupt_wait(session->sql->interrupt, -1, 0, VISIBLE_POLL_MS, NULL));
    } while (clock_monotonic_ms() < deadline);
    pg_fingerprint_note(&session->fingerprints, pg_fingerprint_find(&session->fingerprints, oid),
                        "unseen", cJSON_CreateTrue());
    pg_watch_invalidate(session->watch, xid);
    return NULL;
}

struct error *pg_shape_define(struct pg_shapes *shapes, struct pg_shape *shape,
                              struct pg_session *session, const struct transaction *transaction) {
    uint32_t xid = (uint32_t)transaction->xid;
    struct pg_catalog fresh = {0};
    TRY(pg_session_sql(session));
    const struct pg_table *known = pg_catalog_find(&session->catalog, shape->oid);
    bool is_shown = pg_snapshot_shows(session->catalog.snapshot, xid);
    if (!is_shown)
        TRY(await_visible(session, shape->oid, xid));
    TRY(pg_shapes_recall_types(shapes, session));
    if (known && is_shown)
        return define_by_catalog(shapes, shape, session, known, &fresh, xid);
    if (!is_shown) {
        TRY(define_as_recorded(shape, session));
        if (shape->table.relation)
            return NULL;
        TRY(refresh_holder(session, shape));
    }
    struct error *error = pg_catalog_read_facts(session->source, session->sql, shape->oid, &fresh);
    if (!error)
        error = define_by_catalog(shapes, shape, session, pg_catalog_find(&fresh, shape->oid),
                                  &fresh, xid);
    pg_catalog_free(&fresh);
    return error;
}
