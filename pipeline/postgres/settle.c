#include "pipeline/postgres/settle.h"

#include "pipeline/event/mask.h"
#include "pipeline/postgres/names.h"
#include "runtime/base/clock.h"
#include "runtime/json/parser.h"

static struct error *define(struct journal_writer *journal, struct relation *draft,
                            const struct table_change *change) {
    struct relation *defined = NULL;
    struct error *error = journal_define(journal, draft, change, &defined);
    relation_release(defined);
    return error;
}

/* Runs a query that locks the table. If it is locked or gone, `*result` is NULL, and the caller
 * assumes the worst. */
static struct error *query_unless_locked(struct pg_session *session, uint64_t oid,
                                         const char *query, const char *second, PGresult **result) {
    *result = NULL;
    TRY(pg_session_sql(session));
    struct error *error = pg_query_table(session->sql, result, query, (Oid)oid, second);
    if (!error || error->kind == ERROR_CANCELED || !error_detail(error, "sqlstate"))
        return error;
    error_free(error);
    return NULL;
}

/* The fields of queries/joining.sql and queries/partitions.sql. */
enum { JOINING_WRITERS, JOINING_EMPTY };
enum { PART_OID, PART_LINK, PART_EMPTY, PART_WHERE, PART_BOUNDS };

/* Adding a table to a publication does not wait for the transactions that are writing to it, and
 * their earlier writes are never sent. A backfill that runs while they are open misses those too.
 * So their xids are noted, and another schema event follows when they have ended. */
static struct error *note_writers(struct pg_session *session, Oid oid, cJSON *notes,
                                  bool *is_empty) {
    PGresult *result;
    TRY(query_unless_locked(session, oid, "joining", NULL, &result));
    const char *writers = result ? pg_text(result, 0, JOINING_WRITERS) : NULL;
    *is_empty = result && pg_flag(result, 0, JOINING_EMPTY);
    if (writers) {
        cJSON_DeleteItemFromObjectCaseSensitive(notes, "writers");
        cJSON_AddItemToObject(notes, "writers", json_parse_own(writers));
    }
    PQclear(result);
    return NULL;
}

bool pg_writers_have_ended(const struct pg_fingerprint *fingerprint, const char *snapshot) {
    const cJSON *writers = json_get(fingerprint->notes, "writers");
    CONFIG_EACH (writer, writers)
        if (!pg_snapshot_shows(snapshot, (uint32_t)writer->valuedouble))
            return false;
    return writers;
}

static bool has_renamed_column(const cJSON *earlier, const cJSON *facts) {
    const cJSON *columns = json_get(facts, "columns"), *now = columns->child;
    CONFIG_EACH (was, json_get(earlier, "columns")) {
        const char *old_name = json_get_text(was, "name"), *name = json_get_text(now, "name");
        if (old_name && name && strcmp(old_name, name) != 0)
            return true;
        now = now ? now->next : NULL;
    }
    return false;
}

static void set_text(cJSON *object, const char *name, const char *text) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    if (text)
        cJSON_AddStringToObject(object, name, text);
}

/* Takes over what is known of a partition that has stayed. It returns false if more must be asked.
 */
static bool carry_note(const cJSON *part, const cJSON *earlier, const cJSON *earlier_notes,
                       bool keeps_names, cJSON *note) {
    const cJSON *noted = json_get(json_get(earlier_notes, "parts"), part->string);
    const cJSON *was = json_get(json_get(earlier, "parts"), part->string);
    if (!cJSON_Compare(json_get(was, "link"), json_get(part, "link"), true))
        return false;
    /* A partition with a new file may have been filled while it was unlogged. */
    if (json_get_flag(noted, "empty") &&
        json_get_integer(was, "file") != json_get_integer(part, "file"))
        return false;
    cJSON_AddBoolToObject(note, "empty", json_get_flag(noted, "empty"));
    if (keeps_names) {
        set_text(note, "where", json_get_text(noted, "where"));
        set_text(note, "bounds", json_get_text(noted, "bounds"));
    }
    return json_get(note, "where");
}

/* A partition that is gone cannot be asked for its bounds, so they are noted while it is there. */
static struct error *note_partitions(struct pg_session *session, Oid oid,
                                     const struct pg_fingerprint *was, const cJSON *facts,
                                     cJSON *notes) {
    const cJSON *parts = json_get(facts, "parts"), *earlier_notes = was ? was->notes : NULL;
    if (cJSON_GetArraySize(parts) == 1)
        return NULL;
    cJSON *earlier = was ? json_parse_own(was->facts) : NULL,
          *noted = pg_json_member(notes, "parts");
    bool keeps_names = !has_renamed_column(earlier, facts);
    struct buffer asked = {0};
    CONFIG_EACH (part, parts)
        if (json_get_integer(part, "file") &&
            !carry_note(part, earlier, earlier_notes, keeps_names,
                        cJSON_AddObjectToObject(noted, part->string)))
            buffer_printf(&asked, "%s%s", asked.size ? "," : "", part->string);
    cJSON_Delete(earlier);
    char *list = text_format("{%s}", buffer_text(&asked));
    buffer_free(&asked);
    PGresult *result;
    struct error *error = query_unless_locked(session, oid, "partitions", list, &result);
    free(list);
    for (int row = 0; row < PQntuples(result); row++) {
        const char *key = pg_text(result, row, PART_OID);
        const char *link = json_get_text(json_get(parts, key), "link");
        if (!link || strcmp(link, pg_text(result, row, PART_LINK)) != 0)
            continue;
        cJSON *note = pg_json_member(noted, key);
        set_text(note, "where", pg_text(result, row, PART_WHERE));
        set_text(note, "bounds", pg_text(result, row, PART_BOUNDS));
        const cJSON *earlier_note = json_get(json_get(earlier_notes, "parts"), key);
        if (!json_get(note, "empty"))
            cJSON_AddBoolToObject(note, "empty",
                                  pg_flag(result, row, PART_EMPTY) &&
                                      (!earlier_note || json_get_flag(earlier_note, "empty")));
    }
    PQclear(result);
    return error;
}

static bool is_published_by_name(const cJSON *facts) {
    CONFIG_EACH (route, json_get(facts, "routes"))
        if (!text_has_prefix(route->valuestring, "table"))
            return false;
    return true;
}

struct error *pg_judge_new_table(struct pg_session *session, const struct relation *table,
                                 const cJSON *facts, struct pg_verdict *verdict) {
    const char *const again = "it was created again or left the publication for a time";
    struct journal_writer *journal = session->capture->journal;
    bool was_known;
    TRY(journal_has_known(journal, table->schema, table->table, &was_known));
    if (journal_relation_by_id(journal, table->table_id))
        pg_verdict_add(verdict, ROWS_UNKNOWN, "it was altered just after it was published");
    else if (!was_known)
        pg_verdict_add(verdict, ROWS_ADDED, "it is captured from here on");
    else if (session->has_new_settings || !is_published_by_name(facts))
        pg_verdict_add(verdict, ROWS_UNKNOWN, again);
    else
        pg_verdict_add_loss(verdict, again);
    return NULL;
}

struct error *pg_adopt(struct pg_session *session, const struct pg_table *table) {
    const struct pg_fingerprint *was = pg_fingerprint_find(&session->fingerprints, table->oid);
    cJSON *facts = json_parse_own(table->facts), *notes = cJSON_CreateObject();
    struct error *error = note_partitions(session, table->oid, was, facts, notes);
    if (was && json_get(was->notes, "writers"))
        cJSON_AddItemToObject(notes, "writers",
                              cJSON_Duplicate(json_get(was->notes, "writers"), true));
    if (!was && !error)
        error = note_writers(session, table->oid, notes, &(bool){false});
    cJSON_Delete(facts);
    pg_fingerprint_set(&session->fingerprints, table->oid, table->facts, notes);
    return error;
}

/* Two tables in the journal cannot share a name. If another one still has the name that `draft`
 * takes, that one is renamed first: to the name that it has in the catalog now or, if that is taken
 * too, to a made-up one. */
static struct error *free_name(struct pg_session *session, const struct relation *draft) {
    struct journal_writer *journal = session->capture->journal;
    const struct relation *holder = journal_relation(journal, draft->schema, draft->table);
    const struct pg_table *now =
        holder ? pg_catalog_find(&session->catalog, (Oid)holder->table_id) : NULL;
    if (!now || holder->table_id == draft->table_id)
        return NULL;
    const struct relation *named = now->relation;
    char *spare = text_format(PG_OWN_PREFIX "moved_%u", now->oid);
    bool is_taken = journal_relation(journal, named->schema, named->table);
    struct relation *moved = is_taken ? relation_copy_as(holder, holder->schema, spare)
                                      : relation_copy_as(holder, named->schema, named->table);
    free(spare);
    return define(journal, moved, &(struct table_change){.rows = ROWS_SAME});
}

/* Whether consumers can test rows against these bounds. They cannot if a column in them is missing
 * or masked. */
static bool can_test(const struct relation *relation, struct slice bounds) {
    cJSON *conditions;
    error_free(json_parse(bounds, &conditions));
    bool can = true;
    CONFIG_EACH (condition, conditions) {
        const struct column *column = relation_column(relation, json_get_text(condition, "column"));
        can &= column && !column->masked;
    }
    cJSON_Delete(conditions);
    return can;
}

static struct error *announce_parts(struct journal_writer *journal, const struct relation *relation,
                                    const struct pg_verdict *verdict, bool has_renamed) {
    for (size_t i = 0; i < verdict->part_count; i++) {
        struct table_change change = verdict->parts[i];
        if (has_renamed && change.rows == ROWS_REMOVED)
            change.where = (struct slice){0};
        if (!change.where.size || !can_test(relation, change.bounds))
            change.bounds = (struct slice){0};
        TRY(define(journal, relation_copy(relation), &change));
    }
    return NULL;
}

struct error *pg_record(struct pg_session *session, struct relation *draft,
                        struct pg_verdict *verdict, struct relation **relation) {
    struct journal_writer *journal = session->capture->journal;
    *relation = NULL;
    struct error *error = free_name(session, draft);
    if (error) {
        relation_release(draft);
        return error;
    }
    mask_mark_present(session->source->mask, draft);
    const struct relation *previous = journal_relation_by_id(journal, draft->table_id);
    if (previous)
        pg_verdict_compare_definitions(verdict, previous, draft);
    bool has_changed =
        verdict->whole.rows != ROWS_SAME || table_definition_differs(previous, draft);
    return journal_define(journal, draft, has_changed ? &verdict->whole : NULL, relation);
}

static struct error *judge(struct pg_session *session, const struct pg_table *table,
                           const struct pg_fingerprint *was, const cJSON *facts, cJSON *notes,
                           struct pg_verdict *verdict) {
    if (!was) {
        bool is_empty;
        TRY(note_writers(session, table->oid, notes, &is_empty));
        TRY(pg_judge_new_table(session, table->relation, facts, verdict));
        if (is_empty && verdict->whole.rows == ROWS_ADDED)
            verdict->whole.rows = ROWS_SAME;
        return NULL;
    }
    pg_verdict_compare(verdict, was, facts, notes, table->relation);
    const cJSON *writers = json_get(was->notes, "writers");
    if (pg_writers_have_ended(was, session->catalog.snapshot))
        pg_verdict_add(verdict, ROWS_UNKNOWN,
                       "a transaction wrote to it before it was published, and has now ended");
    else if (writers)
        cJSON_AddItemToObject(notes, "writers", cJSON_Duplicate(writers, true));
    return verdict->was_republished ? note_writers(session, table->oid, notes, &(bool){false})
                                    : NULL;
}

static bool needs_comparison(const struct pg_session *session, const struct pg_fingerprint *was,
                             const struct pg_table *table) {
    if (strcmp(was->facts, table->facts) != 0 || json_get(was->notes, "doubtful") ||
        json_get(was->notes, "unseen") || json_get(was->notes, "labels") ||
        json_get(was->notes, "refilled") || json_get(was->notes, "entered_filter") ||
        pg_writers_have_ended(was, session->catalog.snapshot))
        return true;
    CONFIG_EACH (part, json_get(was->notes, "parts"))
        if (json_get_flag(part, "written"))
            return true;
    return false;
}

/* Whether a part of `facts` was not yet attached, or not in the same way, at the fingerprint. */
static bool has_new_link(const struct pg_fingerprint *was, const cJSON *facts) {
    cJSON *earlier = json_parse_own(was->facts);
    const cJSON *before = json_get(earlier, "parts"), *parts = json_get(facts, "parts");
    bool differs = cJSON_GetArraySize(before) != cJSON_GetArraySize(parts);
    CONFIG_EACH (part, parts)
        differs |= json_get(part, "link") &&
                   !cJSON_Compare(json_get(json_get(before, part->string), "link"),
                                  json_get(part, "link"), true);
    cJSON_Delete(earlier);
    return differs;
}

static struct error *settle_table(struct pg_session *session, const struct pg_table *table,
                                  bool is_start) {
    const struct pg_fingerprint *was =
        is_start ? NULL : pg_fingerprint_find(&session->fingerprints, table->oid);
    struct pg_verdict verdict = PG_NOTHING_HAPPENED;
    cJSON *facts = NULL, *notes = NULL;
    struct error *error = NULL;
    if (!was || needs_comparison(session, was, table)) {
        facts = json_parse_own(table->facts);
        notes = cJSON_CreateObject();
        error = note_partitions(session, table->oid, was, facts, notes);
        if (!error && !is_start)
            error = judge(session, table, was, facts, notes, &verdict);
        session->has_moved_parts |= was && (verdict.part_count || has_new_link(was, facts));
    } else {
        verdict.judged_columns = true;
    }
    struct relation *relation = NULL;
    if (!error)
        error = pg_record(session, relation_copy(table->relation), &verdict, &relation);
    if (!error && verdict.part_count && verdict.whole.rows != ROWS_UNKNOWN) {
        cJSON *earlier = json_parse_own(was->facts);
        error = announce_parts(session->capture->journal, relation, &verdict,
                               has_renamed_column(earlier, facts));
        cJSON_Delete(earlier);
    }
    if (notes)
        pg_fingerprint_set(&session->fingerprints, table->oid, table->facts, notes);
    relation_release(relation);
    pg_verdict_free(&verdict);
    cJSON_Delete(facts);
    return error;
}

/* Lists the journal's tables that are no longer in the catalog. One whose name a new table has
 * taken is left out, since the new table's event covers it. */
static void list_gone(const struct pg_session *session, struct relations *gone) {
    const struct journal_writer *journal = session->capture->journal;
    const struct relations *known = journal_relations(journal);
    struct relations replaced = {0};
    for (size_t i = 0; i < session->catalog.count; i++) {
        const struct relation *table = session->catalog.tables[i].relation;
        struct relation *holder = journal_relation(journal, table->schema, table->table);
        if (holder && !journal_relation_by_id(journal, table->table_id))
            relations_add(&replaced, holder);
    }
    pg_sort_tables(&replaced);
    for (size_t i = 0; i < known->count; i++)
        if (!pg_catalog_find(&session->catalog, (Oid)known->items[i]->table_id) &&
            !pg_lists_oid(&replaced, known->items[i]->id))
            relations_add(gone, known->items[i]);
    relations_free(&replaced);
}

/* Picks from `all` the tables that the setting `tables` names, in order of OID. */
static void list_named(const struct pg_source *source, const struct relations *all,
                       struct relations *named) {
    struct relations by_name = {0};
    relations_add_all(&by_name, all);
    pg_sort_by_name(&by_name);
    CONFIG_EACH (item, source->tables) {
        const char *name = item->valuestring;
        if (pg_is_pattern(name)) {
            for (size_t i = 0; i < all->count; i++)
                if (pg_pattern_covers(name, all->items[i]))
                    relations_add(named, all->items[i]);
            continue;
        }
        struct relation *table;
        struct error *unknown = pg_resolve_sorted(&by_name, name, &table);
        if (!unknown)
            relations_add(named, table);
        error_free(unknown);
    }
    pg_sort_tables(named);
    relations_free(&by_name);
}

/* Records the tables that have gone. If one still exists and `tables` still names it, its copies
 * will miss its changes, so its event says that its rows are unknown. */
static struct error *undefine_gone(struct pg_session *session) {
    struct relations gone = {0}, all = {0}, named = {0};
    list_gone(session, &gone);
    struct error *error = gone.count ? pg_session_sql(session) : NULL;
    if (!error && gone.count)
        error = pg_list_tables(session->sql, PG_ALL_TABLES, NULL, &all);
    if (!error && gone.count)
        list_named(session->source, &all, &named);
    for (size_t i = 0; !error && i < gone.count; i++) {
        const struct relation *table = gone.items[i];
        bool exists = pg_lists_oid(&all, (Oid)table->table_id);
        bool is_named = pg_lists_oid(&named, (Oid)table->table_id);
        struct table_change change = {
            .rows = is_named ? ROWS_UNKNOWN : ROWS_SAME,
            .lossless = is_named,
            .uncaptured = exists,
            .reason = slice_of(exists ? "it left the publication or `tables`" : "it was dropped"),
        };
        error = journal_undefine(session->capture->journal, table->schema, table->table, &change);
    }
    relations_free(&gone);
    relations_free(&all);
    relations_free(&named);
    return error;
}

static struct error *settle_tables(struct pg_session *session, bool is_start) {
    struct pg_fingerprints *fingerprints = &session->fingerprints;
    TRY(undefine_gone(session));
    for (size_t i = 0; i < session->catalog.count; i++)
        TRY(settle_table(session, &session->catalog.tables[i], is_start));
    MAP_EACH (const struct pg_fingerprint, fingerprint, &fingerprints->by_oid)
        if (!pg_catalog_find(&session->catalog, fingerprint->oid))
            pg_fingerprint_set(fingerprints, fingerprint->oid, NULL, NULL);
    return NULL;
}

/* A definition that is changed outside a journal transaction makes no event. That is wanted for the
 * tables of a new journal, and for tables that were dropped under 0.1.0, which never reported
 * drops. */
struct error *pg_settle(struct pg_session *session, uint64_t position, bool is_start) {
    struct journal_writer *journal = session->capture->journal;
    struct pg_history *history = &session->history;
    bool is_silent = is_start && !journal_relations(journal)->count;
    if (history->members[0] && !is_start)
        TRY(undefine_gone(session));
    /* WAL records start at multiples of 8, so no real commit can have this position. */
    if (!is_silent)
        journal_begin(journal,
                      &(struct transaction){.position = position - 1, .time_us = clock_wall_us()});
    TRY(settle_tables(session, is_start));
    pg_fingerprints_store(&session->fingerprints, journal);
    if (history->members[0]) {
        history->members[0] = '\0';
        pg_history_store(history, journal);
    }
    session->has_new_settings = false;
    session->settlements++;
    return is_silent ? NULL : journal_commit(journal, position);
}

/* 0.1.0 kept a list of what stores the captured rows: `root`, `schema`, `table`, `leaf`, and for a
 * partition its `file`. The items of one table are side by side. */
struct error *pg_upgrade_tables(struct pg_session *session) {
    struct journal_writer *journal = session->capture->journal;
    cJSON *members = json_parse_own(session->history.members);
    struct error *error = NULL;
    for (const cJSON *item = members ? members->child : NULL; item && !error;) {
        const cJSON *first = item;
        const char *root = json_get_text(first, "root");
        cJSON *facts = cJSON_CreateObject(), *parts = pg_json_member(facts, "parts");
        for (; item && strcmp(json_get_text(item, "root"), root) == 0; item = item->next)
            if (json_get_text(item, "file"))
                cJSON_AddNumberToObject(pg_json_member(parts, json_get_text(item, "leaf")), "file",
                                        strtod(json_get_text(item, "file"), NULL));
        Oid oid = (Oid)strtoul(root, NULL, 10);
        const struct relation *known = journal_relation(journal, json_get_text(first, "schema"),
                                                        json_get_text(first, "table"));
        if (known && !known->table_id && !journal_relation_by_id(journal, oid)) {
            struct relation *draft = relation_copy(known);
            draft->table_id = oid;
            error = define(journal, draft, NULL);
            char *text = cJSON_PrintUnformatted(facts);
            pg_fingerprint_set(&session->fingerprints, oid, text, cJSON_CreateObject());
            cJSON_free(text);
        }
        cJSON_Delete(facts);
    }
    cJSON_Delete(members);
    pg_fingerprints_store(&session->fingerprints, journal);
    return error;
}
