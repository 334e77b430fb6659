/* The plan's `shapes` is a JSON object. TABLE is a rules_key.
 *
 *   known       as in rules.h
 *   applied     {TABLE: the rule under which the copy was filled, with its `name`}
 *   missed      {TABLE: true} once a fetch has found no row
 *   transform   a hash of the files through which the copy was filled */
#include "consumers/subscription/shaping.h"

#include <inttypes.h>

#include "consumers/shape/shaper.h"
#include "consumers/subscription/engine.h"
#include "consumers/subscription/operate.h"
#include "runtime/base/clock.h"
#include "runtime/entry/script_text.h"
#include "runtime/json/parser.h"

/* A request for a row's unchanged columns. If reading stops before the answer comes, `subscription`
 * is set to NULL and the callback frees it. */
struct fetch {
    struct subscription *subscription;
    struct event event;
    struct buffer row;
    bool is_done;
    struct error *error;
};

struct shaping {
    struct shaper shaper;
    cJSON *stored; /* all but `known` */
    bool has_changed;
    bool follows_edits;
    bool is_current;
    /* The renames that an edit has caused count as applied once the checkpoint is past this item.
     */
    cJSON *renames;
    uint64_t renames_end;

    struct event item; /* it retains its chunk */
    bool is_dropped;
    struct fetch *fetch;
    struct error *error;
};

static cJSON *part_of(cJSON *stored, const char *name) {
    cJSON *part = cJSON_GetObjectItemCaseSensitive(stored, name);
    return part ? part : cJSON_AddObjectToObject(stored, name);
}

/* Takes `value`, which may be NULL. */
static void set_item(cJSON *object, const char *name, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    if (value)
        cJSON_AddItemToObject(object, name, value);
}

static bool is_same(const cJSON *a, const cJSON *b) {
    return a == b || cJSON_Compare(a, b, true);
}

struct error *shaping_start(struct subscription *subscription) {
    const struct subscription_options *options = &subscription->options;
    const char *stored = subscription->plan.shapes;
    if (subscription->policy.pulls || (!options->tables && !options->transform && !stored))
        return NULL;
    struct shaping *self = subscription->reading.shaping = memory_alloc(sizeof *self);
    TRY(json_parse(slice_of(stored ? stored : "{}"), &self->stored));
    self->shaper.rules = (struct rules){
        .tables = options->tables,
        .known = cJSON_DetachItemViaPointer(self->stored, part_of(self->stored, "known")),
        .captured = source_tables(subscription->source),
        .wants = reading_wants,
        .data = subscription,
        .owner = subscription->record.owner,
    };
    return rules_review(&self->shaper.rules);
}

void shaping_save(struct subscription *subscription) {
    struct shaping *self = subscription->reading.shaping;
    if (self && self->renames && subscription->dispatcher.checkpoint >= self->renames_end) {
        cJSON *applied = part_of(self->stored, "applied");
        CONFIG_EACH (rule, self->renames) {
            set_item(applied, rule->string, rule->child ? cJSON_Duplicate(rule, true) : NULL);
        }
        cJSON_Delete(self->renames);
        self->renames = NULL;
        self->has_changed = true;
    }
    if (!self || (!self->has_changed && !self->shaper.rules.has_learned))
        return;
    bool is_needed = subscription->options.tables || subscription->options.transform ||
                     part_of(self->stored, "applied")->child;
    struct buffer text = {0};
    cJSON_AddItemReferenceToObject(self->stored, "known", self->shaper.rules.known);
    json_tree(&(struct json_writer){.out = &text}, self->stored);
    set_item(self->stored, "known", NULL);
    plan_set_shapes(&subscription->plan, is_needed ? buffer_text(&text) : NULL);
    buffer_free(&text);
    self->has_changed = self->shaper.rules.has_learned = false;
    saving_soon(subscription);
}

static void fetch_free(struct fetch *fetch) {
    chunk_release(fetch->event.chunk);
    buffer_free(&fetch->row);
    error_free(fetch->error);
    free(fetch);
}

void shaping_stop(struct subscription *subscription) {
    struct shaping *self = subscription->reading.shaping;
    if (!self)
        return;
    if (self->fetch && self->fetch->is_done)
        fetch_free(self->fetch);
    else if (self->fetch)
        self->fetch->subscription = NULL;
    chunk_release(self->item.chunk);
    shaper_free(&self->shaper);
    cJSON_Delete(self->stored);
    cJSON_Delete(self->renames);
    error_free(self->error);
    free(self);
    subscription->reading.shaping = NULL;
}

/* Edits */

/* What `applied` holds for a table under the present rules; NULL for no rule. */
static cJSON *present_rule(const struct shaping *self, const struct relation *relation) {
    const cJSON *rule = rules_find(&self->shaper.rules, relation);
    cJSON *copy = cJSON_Duplicate(rule, true);
    if (copy) {
        set_item(copy, "is_listed", NULL);
        cJSON_AddStringToObject(copy, "name", rule->string);
    }
    return copy;
}

static struct table_change effect_of_edit(const cJSON *was, const cJSON *is) {
    if (is_same(was, is))
        return (struct table_change){.rows = ROWS_SAME};
    bool picks_other_rows = !is_same(config_get(was, "where"), config_get(is, "where"));
    return (struct table_change){.rows = picks_other_rows ? ROWS_UNKNOWN : ROWS_REWRITTEN,
                                 .lossless = picks_other_rows,
                                 .reason = slice_of("its settings under `tables` have changed")};
}

/* Tells a consumer that follows definitions that its copy has another name now. */
static bool queue_rename(struct subscription *subscription, struct relation *relation,
                         const cJSON *was) {
    struct shaping *self = subscription->reading.shaping;
    struct relation *shaped = shaper_definition(&self->shaper, relation);
    struct relation *named = rule_rename(config_text(was, "name"), was, relation);
    bool tells = strcmp(named->name, shaped->name) != 0 && !subscription->options.view &&
                 reading_ops(subscription) & OP_BIT(OP_SCHEMA);
    if (tells) {
        struct chunk_builder empty = {0};
        struct event rename = {
            .op = OP_SCHEMA,
            .relation = shaped,
            .previous = relation_copy_as(shaped, named->schema, named->table),
            .transaction = {.time_us = clock_wall_us()},
            .sequence = subscription->reading.sequence,
            .ends_transaction = true,
            .chunk = chunk_finish(&empty, 0),
        };
        relations_add(&rename.chunk->relations, rename.relation);
        relations_add(&rename.chunk->relations, rename.previous);
        queue_add(&subscription->queue, NULL, &rename, 0);
        delivery_admit(subscription, true);
        relation_release(rename.previous);
        chunk_release(rename.chunk);
    }
    relation_release(named);
    return tells;
}

static bool follow_transform(struct shaping *self, const struct subscription_options *options) {
    const char *path = options->transform;
    struct buffer text = {0};
    if (path)
        error_free(script_text_put(&text, path, options->files));
    char *hash = text_format("%016" PRIx64, slice_hash(buffer_slice(&text)));
    cJSON *is = path ? cJSON_CreateString(hash) : NULL;
    bool differs = !is_same(json_get(self->stored, "transform"), is);
    set_item(self->stored, "transform", is);
    free(hash);
    buffer_free(&text);
    return differs;
}

/* Letters were stored under the table's old rule, and may hold rows or columns that the new one
 * hides, so the new rule is applied to them. If the consumer can repair itself, they are discarded
 * and the table is backfilled instead, which also brings what the old rule hid. */
static void reshape_letters(struct subscription *subscription, const struct relation *table,
                            bool filters) {
    struct shaper *shaper = &subscription->reading.shaping->shaper;
    struct letters *letters = &subscription->aside.letters;
    bool repairs = subscription->policy.refreshes && subscription->policy.sweeps, has_any = false;
    LIST_EACH (link, &letters->all) {
        struct letter *letter = LETTER_OF(link);
        struct event event = letter->event;
        if (!letter_is_of_table(letter, table))
            continue;
        has_any = true;
        if (!repairs && shaper_reapply(shaper, table, filters, &event) &&
            (event.in_snapshot || OP_BIT(event.op) & reading_ops(subscription)))
            letters_rewrite(letters, letter, &event);
        else
            dead_letters_discard(subscription, letter, NULL,
                                 "its table's settings under `tables` have changed");
    }
    if (has_any)
        dead_letters_changed(subscription);
    if (has_any && repairs)
        subscription_repair(subscription, table->name, "its events that were set aside are gone");
}

static void follow_edit(struct subscription *subscription, struct relation *relation,
                        bool has_new_transform) {
    struct shaping *self = subscription->reading.shaping;
    char text[TABLE_KEY_SIZE];
    const char *key = rules_key(text, relation);
    cJSON *applied = part_of(self->stored, "applied"), *is = present_rule(self, relation);
    struct table_change edit = effect_of_edit(json_get(applied, key), is);
    if (edit.rows)
        reshape_letters(subscription, relation, edit.rows == ROWS_UNKNOWN);
    const struct planned_table *table = plan_find(&subscription->plan, relation->name);
    bool is_new = table && table->due.flags & SCOPE_FIRST && !table->stage;
    bool has_copy = subscription->record.delivered_us && !is_new;
    if (has_copy && edit.rows && queue_rename(subscription, relation, json_get(applied, key))) {
        self->renames = self->renames ? self->renames : cJSON_CreateObject();
        self->renames_end = subscription->queue.end;
        set_item(self->renames, key, is ? is : cJSON_CreateObject());
    } else {
        set_item(applied, key, is);
    }
    if (has_new_transform)
        edit = (struct table_change){
            .rows = ROWS_UNKNOWN, .lossless = true, .reason = slice_of("`transform` has changed")};
    if (has_copy && edit.rows)
        repair_table(subscription, relation, &edit);
}

bool shaping_follow_edits(struct subscription *subscription) {
    struct shaping *self = subscription->reading.shaping;
    const struct relations *tables = source_tables(subscription->source);
    if (!self || self->follows_edits || !tables->count)
        return false;
    self->follows_edits = self->has_changed = true;
    self->error = rules_review(&self->shaper.rules);
    if (self->error)
        return false;
    bool has_new_transform = follow_transform(self, &subscription->options);
    for (size_t i = 0; i < tables->count; i++)
        if (reading_wants(subscription, tables->items[i]))
            follow_edit(subscription, tables->items[i], has_new_transform);
    self->is_current = true;
    return true;
}

bool shaping_is_current(const struct subscription *subscription) {
    const struct shaping *self = subscription->reading.shaping;
    return !self || self->is_current;
}

/* Migrations */

/* Whether each name in `where` stands for the same column as before. */
static bool reads_same_columns(struct shaping *self, const struct event *schema) {
    const struct relation *versions[] = {schema->previous, schema->relation};
    uint64_t sums[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        const struct table_shape *shape = shaper_shape(&self->shaper, versions[i]);
        for (size_t column = 0, read = 0; shape->rule && column < versions[i]->column_count;
             column++)
            if (shape->is_read[column])
                sums[i] += slice_hash(slice_of(shape->where.columns->columns[read++].name)) *
                           (2 * (uint64_t)versions[i]->columns[column].id + 1);
    }
    return sums[0] == sums[1];
}

/* How many columns that were left out are now kept, as after a rename to a name in `columns`. */
static size_t columns_gained(struct shaping *self, const struct event *schema) {
    struct relation *previous = relation_retain(shaper_definition(&self->shaper, schema->previous));
    const struct relation *shaped = shaper_definition(&self->shaper, schema->relation);
    size_t gained = 0;
    for (size_t i = 0; i < shaped->column_count; i++)
        gained += !relation_twin(previous, &shaped->columns[i]) &&
                  relation_twin(schema->previous, &shaped->columns[i]);
    relation_release(previous);
    return gained;
}

/* What a migration does to the shaped copy. If it rewrites values, rows may leave a `where` filter
 * as well as enter it, so the copy needs a sweep. A fetch finds its row by names, so an earlier
 * fetch that found nothing (`has_missed`) may have run after this migration changed them. */
static struct table_change effect_of_migration(struct shaping *self, const struct event *schema,
                                               struct table_change change, bool has_missed) {
    bool filters = config_get(rules_find(&self->shaper.rules, schema->relation), "where");
    bool keeps_names = strcmp(schema->previous->name, schema->relation->name) == 0 &&
                       relation_extends(schema->relation, schema->previous);
    struct table_change whole = {.rows = ROWS_UNKNOWN, .lossless = true, .reason = change.reason};
    if (change.rows == ROWS_UNKNOWN)
        return change;
    if (filters && change.rows == ROWS_REWRITTEN)
        return whole;
    whole.reason = slice_of("a migration has changed what `tables` picks of it");
    if (filters && !reads_same_columns(self, schema))
        return whole;
    if (!(filters && has_missed && !keeps_names) && !columns_gained(self, schema))
        return change;
    whole.rows = change.rows == ROWS_REMOVED ? ROWS_UNKNOWN : ROWS_REWRITTEN;
    return whole;
}

void shaping_follow_schema(struct subscription *subscription, const struct event *schema) {
    struct shaping *self = subscription->reading.shaping;
    if (!self || schema->dropped || schema->sequence <= subscription->record.schema_sequence) {
        repair_follow_schema(subscription, schema);
        return;
    }
    char text[TABLE_KEY_SIZE];
    const char *key = rules_key(text, schema->relation);
    cJSON *applied = part_of(self->stored, "applied"), *missed = part_of(self->stored, "missed");
    cJSON *is = present_rule(self, schema->relation);
    struct table_change change = table_change_of(schema);
    bool has_other_rule = !is_same(json_get(applied, key), is);
    if (schema->previous && has_other_rule && change.rows != ROWS_UNKNOWN)
        change =
            (struct table_change){.rows = ROWS_UNKNOWN,
                                  .lossless = true,
                                  .reason = slice_of("`tables` has other settings for it now")};
    else if (schema->previous && is)
        change = effect_of_migration(self, schema, change, json_get(missed, key));
    if (change.rows == ROWS_UNKNOWN || (change.rows == ROWS_REWRITTEN && !change.where.size))
        set_item(missed, key, NULL);
    self->has_changed |= is || has_other_rule;
    set_item(applied, key, is);

    struct buffer encoded = {0};
    struct event judged = *schema;
    table_change_encode(&change, &encoded);
    judged.change = buffer_slice(&encoded);
    repair_follow_schema(subscription, &judged);
    buffer_free(&encoded);
}

/* Changes */

static void on_fetched(void *data, struct error *error) {
    struct fetch *fetch = data;
    fetch->is_done = true;
    fetch->error = error;
    if (fetch->subscription)
        engine_schedule(fetch->subscription);
    else
        fetch_free(fetch);
}

static void start_fetch(struct subscription *subscription, const struct event *event) {
    struct fetch *fetch = subscription->reading.shaping->fetch = memory_alloc(sizeof *fetch);
    *fetch = (struct fetch){.subscription = subscription, .event = *event};
    chunk_retain(event->chunk);
    source_fetch(subscription->source, &fetch->event, &fetch->row, 1, on_fetched, fetch);
}

static struct error *apply_fetched(struct shaping *self, struct event *item, enum shaped *shaped) {
    const struct fetch *fetch = self->fetch;
    char text[TABLE_KEY_SIZE];
    cJSON *missed = part_of(self->stored, "missed");
    TRY(error_wrap(error_copy(fetch->error), "cannot fetch unchanged columns"));
    *item = fetch->event;
    if (row_has_unchanged(item->after) && !json_get(missed, rules_key(text, item->relation))) {
        cJSON_AddTrueToObject(missed, rules_key(text, item->relation));
        self->has_changed = true;
    }
    return shaper_apply(&self->shaper, item, UNCHANGED_NEVER, shaped);
}

static bool shape_next(struct subscription *subscription, const struct event *event) {
    struct shaping *self = subscription->reading.shaping;
    struct event item = *event;
    enum shaped shaped = SHAPED_DROPPED;
    bool fetches = subscription->options.fetches_unchanged;
    struct fetch *fetch = self->fetch;
    self->error = fetch ? apply_fetched(self, &item, &shaped)
                        : shaper_apply(&self->shaper, &item,
                                       fetches ? UNCHANGED_ALWAYS : UNCHANGED_IF_NEEDED, &shaped);
    self->fetch = NULL;
    if (fetch)
        fetch_free(fetch);
    if (!self->error && shaped == SHAPED_INCOMPLETE)
        start_fetch(subscription, &item);
    if (self->error || shaped == SHAPED_INCOMPLETE)
        return false;
    self->is_dropped = shaped == SHAPED_DROPPED;
    if (self->is_dropped)
        item.chunk = self->item.chunk;
    if (item.chunk != self->item.chunk) {
        chunk_release(self->item.chunk);
        chunk_retain(item.chunk);
    }
    self->item = item;
    return true;
}

bool shaping_take(struct subscription *subscription, const struct event *event,
                  const struct event **item) {
    struct shaping *self = subscription->reading.shaping;
    if (self->error || shaping_is_fetching(subscription) ||
        (self->item.sequence != event->sequence && !shape_next(subscription, event)))
        return false;
    *item = self->is_dropped ? NULL : &self->item;
    return true;
}

bool shaping_is_fetching(const struct subscription *subscription) {
    const struct shaping *self = subscription->reading.shaping;
    return self && self->fetch && !self->fetch->is_done;
}

const struct error *shaping_error(const struct subscription *subscription) {
    return subscription->reading.shaping ? subscription->reading.shaping->error : NULL;
}

/* Backfills */

struct relation *shaping_definition(struct subscription *subscription, struct relation *relation) {
    struct shaping *self = subscription->reading.shaping;
    return self ? shaper_definition(&self->shaper, relation) : relation;
}

bool shaping_truncate(struct subscription *subscription, struct event *truncate) {
    struct shaping *self = subscription->reading.shaping;
    if (self && !self->error)
        self->error = shaper_apply(&self->shaper, truncate, UNCHANGED_IF_NEEDED, &(enum shaped){0});
    return !self || !self->error;
}

struct error *shaping_rows(struct subscription *subscription, struct chunk **chunk) {
    struct shaping *self = subscription->reading.shaping;
    return self ? shaper_apply_rows(&self->shaper, chunk) : NULL;
}

const char *shaping_source_name(struct subscription *subscription, const char *name) {
    const struct relations *tables = source_tables(subscription->source);
    const struct rules rules = {.tables = subscription->options.tables};
    for (size_t i = 0; rules.tables && i < tables->count; i++) {
        const cJSON *rule = rules_find(&rules, tables->items[i]);
        if (!config_get(rule, "as"))
            continue;
        struct relation *renamed = rule_rename(rule->string, rule, tables->items[i]);
        bool fits = relation_matches(renamed, name);
        relation_release(renamed);
        if (fits)
            return tables->items[i]->name;
    }
    return name;
}
