#include "pipeline/sqlite/redefine.h"

#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { RECREATE_WAIT_MS = 2000, MOST_COLUMNS = 2048 };

/* It has 52 bits, so that it is exact wherever JSON is read. */
static uint64_t new_table_id(void) {
    uint64_t id;
    sqlite3_randomness(sizeof id, &id);
    return id >> 12 | 1;
}

static bool has_same_columns(const struct relation *relation, const struct relation *previous) {
    for (size_t i = 0; i < relation->column_count && i < previous->column_count; i++)
        if (relation->columns[i].key != previous->columns[i].key)
            return false;
    return relation->column_count == previous->column_count && relation_extends(relation, previous);
}

/* The column of `previous` that a column continues, or NULL. */
static const struct column *origin_of(const struct relation *relation, size_t index,
                                      const struct relation *previous, const uint32_t *ordinals) {
    if (!previous)
        return NULL;
    if (!ordinals)
        return relation_column(previous, relation->columns[index].name);
    uint32_t ordinal = ordinals[index];
    return ordinal && ordinal <= previous->column_count ? &previous->columns[ordinal - 1] : NULL;
}

/* Gives each column the id of the one that it continues, or a new id. A new id is derived from the
 * previous version's number, which is unique, so it never equals that of a dropped column. Returns
 * true if a traced column has another type, which means that it was replaced. */
static bool carry_column_ids(struct relation *relation, const struct relation *previous,
                             const uint32_t *ordinals) {
    bool was_replaced = false;
    for (size_t i = 0; i < relation->column_count; i++) {
        struct column *column = &relation->columns[i];
        const struct column *was = origin_of(relation, i, previous, ordinals);
        if (was && ordinals && strcmp(was->type, column->type) != 0) {
            was_replaced = true;
            was = NULL;
        }
        if (was)
            column->id = was->id ? was->id : (uint32_t)(was - previous->columns) + 1;
        else
            column->id = (previous ? previous->id * MOST_COLUMNS : 0) + (uint32_t)i + 1;
    }
    return was_replaced;
}

static bool adds_column(const struct relation *relation, const struct relation *previous) {
    for (size_t i = 0; i < relation->column_count; i++)
        if (!relation_twin(previous, &relation->columns[i]))
            return true;
    return false;
}

/* Gives `relation` its ids. `is_same` is whether `previous` is that very table. */
static void continue_table(struct relation *relation, const struct relation *previous, bool is_same,
                           struct lineage *lineage) {
    bool is_traced = is_same && lineage->origin == ORIGIN_TRACED;
    if (is_same && !is_traced && !has_same_columns(relation, previous))
        lineage_doubt(lineage, ROWS_UNKNOWN, "its columns changed while moontail could not follow");
    if (carry_column_ids(relation, previous, is_traced ? lineage->columns : NULL))
        lineage_doubt(lineage, ROWS_REWRITTEN, "a column was replaced by one of another type");
    if (previous && !is_same)
        lineage_doubt(lineage, ROWS_UNKNOWN, "it was rebuilt or made again, or lost its triggers");
    relation->table_id =
        previous && is_same && previous->table_id ? previous->table_id : new_table_id();
}

/* The journal's table that was renamed to this one, or NULL. */
static struct relation *renamed_from(const struct redefiner *redefiner,
                                     const struct catalog_record *record,
                                     const struct lineage *lineage) {
    if (lineage->origin != ORIGIN_TRACED || relations_find(&record->tables, "main", lineage->name))
        return NULL;
    return journal_relation(redefiner->journal, "main", lineage->name);
}

static struct error *define(struct journal_writer *journal, struct relation *draft,
                            const struct table_change *change) {
    struct relation *relation;
    TRY(journal_define(journal, draft, change, &relation));
    relation_release(relation);
    return NULL;
}

/* A table from a journal of 0.1.0 needs an id before a rename can refer to it. */
static struct error *identify(struct journal_writer *journal, struct relation **known) {
    struct relation *draft = relation_copy(*known);
    continue_table(draft, *known, true, &(struct lineage){0});
    uint64_t table_id = draft->table_id;
    TRY(define(journal, draft, NULL));
    *known = journal_relation_by_id(journal, table_id);
    return NULL;
}

/* Consumers may still hold rows from when a table of that name was last captured. */
static struct error *doubt_new_table(struct journal_writer *journal, const char *name,
                                     bool had_rows, struct lineage *lineage) {
    bool was_known;
    TRY(journal_has_known(journal, "main", name, &was_known));
    if (was_known)
        lineage_doubt(lineage, ROWS_UNKNOWN, "it was not captured for a time");
    else if (had_rows)
        lineage_doubt(lineage, ROWS_ADDED, "it had rows before it was captured");
    return NULL;
}

static struct error *redefine_table(struct redefiner *redefiner,
                                    const struct catalog_record *record, size_t index) {
    struct journal_writer *journal = redefiner->journal;
    const char *name = record->tables.items[index]->table;
    struct lineage lineage =
        redefiner->is_new_journal ? (struct lineage){0} : record->lineages[index];
    struct relation *previous = journal_relation(journal, "main", name);
    bool is_same = previous && !json_get(redefiner->awaited, name) &&
                   lineage.origin != ORIGIN_NEW &&
                   (lineage.origin == ORIGIN_BY_NAME || strcmp(lineage.name, name) == 0);
    cJSON_DeleteItemFromObjectCaseSensitive(redefiner->awaited, name);
    if (!previous) {
        previous = renamed_from(redefiner, record, &lineage);
        is_same = previous != NULL;
        if (previous && !previous->table_id)
            TRY(identify(journal, &previous));
    }
    if (!previous)
        TRY(doubt_new_table(journal, name, record->had_rows[index], &lineage));

    bool is_empty = (!previous || redefiner->is_new_journal) && !record->had_rows[index];
    uint64_t replaced_id = previous && !is_same ? previous->table_id : 0;

    struct relation *draft = relation_copy(record->tables.items[index]);
    continue_table(draft, previous, is_same, &lineage);
    struct table_change change = {.rows = lineage.rows,
                                  .reason = slice_of(lineage.reason ? lineage.reason : "")};
    change.lossless = lineage.origin != ORIGIN_BY_NAME &&
                      (redefiner->sees_migrations || (!previous && !record->had_rows[index]));
    if (change.rows == ROWS_UNKNOWN && !change.lossless && !redefiner->is_new_journal)
        log_warn(redefiner->source_id, "changes may be missing for the table %s: %s", name,
                 lineage.reason);
    if (change.rows == ROWS_ADDED && !redefiner->is_new_journal)
        log_info(redefiner->source_id, "the table %s appeared with rows that no change carried",
                 name);
    /* If no change is stated, the journal makes an event only when the definition differs, and then
     * assumes the worst about the rows. */
    bool is_stated = change.rows != ROWS_SAME || !previous || adds_column(draft, previous);
    TRY(define(journal, draft, is_stated ? &change : NULL));
    struct relation *relation = journal_relation(journal, "main", name);
    blob_sums_define(redefiner->sums, relation, is_empty);
    if (replaced_id)
        blob_sums_replace(redefiner->sums, replaced_id, relation);
    if (change.rows != ROWS_SAME)
        blob_sums_forget(redefiner->sums, relation);
    return NULL;
}

static void await_missing(struct redefiner *redefiner, const struct relations *present) {
    const struct relations *known = journal_relations(redefiner->journal);
    for (size_t i = 0; i < known->count && known->count > present->count; i++) {
        const char *name = known->items[i]->table;
        if (relations_find(present, "main", name) || json_get(redefiner->awaited, name))
            continue;
        if (!redefiner->awaited)
            redefiner->awaited = cJSON_CreateObject();
        int64_t wait_ms = catalog_selects(redefiner->selection, name) ? RECREATE_WAIT_MS : 0;
        cJSON_AddNumberToObject(redefiner->awaited, name, (double)(clock_monotonic_ms() + wait_ms));
        blob_sums_drop(redefiner->sums, known->items[i]);
    }
}

struct error *redefine_tables(struct redefiner *redefiner, const struct catalog_record *record) {
    for (size_t i = 0; i < record->tables.count; i++)
        TRY(redefine_table(redefiner, record, i));
    await_missing(redefiner, &record->tables);
    redefiner->is_new_journal = false;
    return NULL;
}

static const char *next_due(const struct redefiner *redefiner) {
    CONFIG_EACH (table, redefiner->awaited)
        if (table->valuedouble <= (double)clock_monotonic_ms())
            return table->string;
    return NULL;
}

bool redefine_is_due(const struct redefiner *redefiner) {
    return next_due(redefiner) != NULL;
}

struct error *redefine_drop_gone(struct redefiner *redefiner) {
    for (const char *name; (name = next_due(redefiner));) {
        struct table_change change = {.uncaptured = !catalog_selects(redefiner->selection, name)};
        TRY(journal_undefine(redefiner->journal, "main", name, &change));
        cJSON_DeleteItemFromObjectCaseSensitive(redefiner->awaited, name);
    }
    return NULL;
}

struct error *redefine_as_unknown(struct journal_writer *journal, struct relation *relation,
                                  struct slice reason) {
    return define(journal, relation_copy(relation),
                  &(struct table_change){.rows = ROWS_UNKNOWN, .reason = reason});
}
