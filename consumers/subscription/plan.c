#include "consumers/subscription/plan.h"

/* When the merged conditions of a table grow longer than this, the whole table is backfilled
 * instead. */
enum { MAX_WHERE_BYTES = 16384 };

struct planned_table *plan_find(const struct plan *plan, const char *name) {
    struct planned_table **found = map_find(&plan->by_name, slice_of(name));
    return found ? *found : NULL;
}

void plan_touch(struct plan *plan, struct planned_table *table) {
    if (list_empty(&table->changed_link))
        list_append(&plan->changed, &table->changed_link);
}

static void give_name(struct plan *plan, struct planned_table *table, const char *name) {
    table->name = text_copy(name);
    *(struct planned_table **)map_put(&plan->by_name, slice_of(name), sizeof table) = table;
    plan_touch(plan, table);
}

static void take_name(struct plan *plan, struct planned_table *table) {
    map_remove(&plan->by_name, map_find(&plan->by_name, slice_of(table->name)));
    plan_note_removal(plan, table->name);
    free(table->name);
}

struct planned_table *plan_get(struct plan *plan, const struct relation *relation) {
    struct planned_table *table = plan_find(plan, relation->name);
    if (!table) {
        table = memory_alloc(sizeof *table);
        list_append(&plan->tables, &table->link);
        give_name(plan, table, relation->name);
    }
    if (table->table_id != relation->table_id) {
        table->table_id = relation->table_id;
        plan_touch(plan, table);
    }
    return table;
}

void plan_rename(struct plan *plan, struct planned_table *table, const char *name) {
    struct planned_table *other = plan_find(plan, name);
    if (other)
        plan_remove(plan, other);
    take_name(plan, table);
    give_name(plan, table, name);
}

void plan_remove(struct plan *plan, struct planned_table *table) {
    struct scope run = plan_end_run(plan, table);
    scope_free(&run);
    plan_drop_due(plan, table);
    plan_set_need(plan, table, NULL);
    take_name(plan, table);
    list_remove(&table->link);
    list_remove(&table->changed_link);
    free(table);
}

void plan_set_need(struct plan *plan, struct planned_table *table, const char *reason) {
    plan->needs += (size_t)(reason != NULL) - (table->need != NULL);
    free(table->need);
    table->need = text_copy(reason);
    plan_touch(plan, table);
}

void plan_set_error(struct plan *plan, struct planned_table *table, const char *message) {
    plan->errors += (size_t)(message != NULL) - (table->error != NULL);
    free(table->error);
    table->error = text_copy(message);
    table->failures = message ? table->failures + 1 : 0;
    table->retry_ms = 0;
}

void scope_free(struct scope *scope) {
    free(scope->where);
    free(scope->bounds);
    *scope = (struct scope){0};
}

static char *join_lists(const char *a, const char *b) {
    return a && b ? text_format("%.*s,%s", (int)strlen(a) - 1, a, b + 1) : text_copy(a ? a : b);
}

/* A condition is closed on a line of its own, in case it ends with a comment. */
static struct scope unite(const struct scope *a, const struct scope *b) {
    struct scope both = {.flags = a->flags | b->flags};
    if (a->where && b->where && strlen(a->where) + strlen(b->where) < MAX_WHERE_BYTES) {
        both.where = text_format("(%s\n) OR (%s\n)", a->where, b->where);
        both.bounds = join_lists(a->bounds, b->bounds);
    }
    return both;
}

void plan_add_due(struct plan *plan, struct planned_table *table, struct scope scope) {
    if (table->due.flags) {
        struct scope both = unite(&table->due, &scope);
        scope_free(&scope);
        scope_free(&table->due);
        scope = both;
    } else {
        list_append(&plan->due, &table->due_link);
    }
    table->due = scope;
    table->due.flags |= SCOPE_SET;
    table->is_beginning = false;
    plan->commitments++;
    plan_touch(plan, table);
}

void plan_rely_on_due(struct plan *plan, struct planned_table *table) {
    if (table->due.flags & SCOPE_NEEDED)
        return;
    table->due.flags |= SCOPE_NEEDED;
    plan->commitments++;
    plan_touch(plan, table);
}

void plan_drop_due(struct plan *plan, struct planned_table *table) {
    scope_free(&table->due);
    list_remove(&table->due_link);
    table->is_beginning = false;
    table->missing_since_ms = 0;
    plan_touch(plan, table);
}

static struct backfill *find_backfill(const struct list *backfills, uint64_t id) {
    LIST_EACH (link, backfills) {
        if (CONTAINER_OF(link, struct backfill, link)->id == id)
            return CONTAINER_OF(link, struct backfill, link);
    }
    return NULL;
}

struct backfill *plan_backfill(struct plan *plan, uint64_t id) {
    struct backfill *backfill = find_backfill(&plan->running, id);
    if (backfill || (backfill = find_backfill(&plan->finished, id)))
        return backfill;
    backfill = memory_alloc(sizeof *backfill);
    backfill->id = id;
    list_append(&plan->finished, &backfill->link);
    return backfill;
}

static void count_unfinished(struct plan *plan, struct backfill *backfill, int change) {
    backfill->unfinished += (size_t)change;
    list_remove(&backfill->link);
    list_append(backfill->unfinished ? &plan->running : &plan->finished, &backfill->link);
}

void plan_start_run(struct plan *plan, struct planned_table *table, struct backfill *backfill,
                    struct relation *relation) {
    table->run = table->due;
    table->run.flags &= ~SCOPE_OPENS;
    table->due = (struct scope){0};
    plan_drop_due(plan, table);
    table->stage = STAGE_COPYING;
    table->backfill = backfill;
    table->relation = relation_retain(relation);
    list_append(&backfill->tables, &table->backfill_link);
    list_append(&plan->waiting, &table->waiting_link);
    count_unfinished(plan, backfill, 1);
}

void plan_set_stage(struct plan *plan, struct planned_table *table, enum table_stage stage) {
    if (table->stage == STAGE_COPYING)
        count_unfinished(plan, table->backfill, -1);
    table->stage = stage;
    list_remove(&table->waiting_link);
    buffer_free(&table->bookmark);
    plan_set_error(plan, table, NULL);
    plan->commitments++;
    plan_touch(plan, table);
}

struct scope plan_end_run(struct plan *plan, struct planned_table *table) {
    struct scope run = table->run;
    if (!table->stage)
        return run;
    plan_set_stage(plan, table, STAGE_NONE);
    list_remove(&table->backfill_link);
    if (list_empty(&table->backfill->tables)) {
        list_remove(&table->backfill->link);
        free(table->backfill);
    }
    relation_release(table->relation);
    table->run = (struct scope){0};
    table->backfill = NULL;
    table->relation = NULL;
    table->rows = table->estimated_rows = 0;
    return run;
}

void plan_free(struct plan *plan) {
    free(plan->shapes);
    for (struct list *link; (link = list_pop(&plan->tables));)
        plan_remove(plan, TABLE_OF(link, link));
    buffer_free(&plan->unsaved);
    *plan = (struct plan){0};
}
