/* The versions of tables in a journal, and the guard that keeps a mask over its
 * values when columns move. */

#include "pipeline/event/mask.h"
#include "pipeline/journal/writer_private.h"

const struct relations *journal_relations(const struct journal_writer *writer) {
    return &writer->tables;
}

struct relation *journal_relation(const struct journal_writer *writer, const char *schema,
                                  const char *table) {
    const struct map *by_name = map_find(&writer->by_schema, slice_of(schema));
    struct relation **found = by_name ? map_find(by_name, slice_of(table)) : NULL;
    return found ? *found : NULL;
}

struct relation *journal_relation_by_id(const struct journal_writer *writer, uint64_t table_id) {
    struct relation **found = map_find_number(&writer->by_id, table_id);
    return found ? *found : NULL;
}

static void fill_if_empty(struct relation **slot, struct relation *relation) {
    *slot = *slot ? *slot : relation;
}

static void remember(struct journal_writer *writer, struct relation *relation) {
    relations_add(&writer->tables, relation);
    struct map *by_name = map_put(&writer->by_schema, slice_of(relation->schema), sizeof *by_name);
    fill_if_empty(map_put(by_name, slice_of(relation->table), sizeof relation), relation);
    if (relation->table_id)
        fill_if_empty(map_put_number(&writer->by_id, relation->table_id, sizeof relation),
                      relation);
}

static void forget(struct journal_writer *writer, struct relation *relation) {
    struct relations *tables = &writer->tables;
    size_t index = 0;
    while (tables->items[index] != relation)
        index++;
    memmove(tables->items + index, tables->items + index + 1,
            (--tables->count - index) * sizeof(struct relation *));
    struct map *by_name = map_put(&writer->by_schema, slice_of(relation->schema), sizeof *by_name);
    map_remove(by_name, map_find(by_name, slice_of(relation->table)));
    if (!map_count(by_name))
        map_remove(&writer->by_schema, by_name);
    map_remove(&writer->by_id, map_find_number(&writer->by_id, relation->table_id));
    relation_release(relation);
}

void journal_free_tables(struct journal_writer *writer) {
    MAP_EACH (struct map, by_name, &writer->by_schema)
        map_clear(by_name);
    map_clear(&writer->by_schema);
    map_clear(&writer->by_id);
    relations_free(&writer->tables);
}

/* The version that `relation` follows, or NULL. */
static struct relation *previous_of(const struct journal_writer *writer,
                                    const struct relation *relation) {
    struct relation *previous = journal_relation_by_id(writer, relation->table_id);
    return previous ? previous : journal_relation(writer, relation->schema, relation->table);
}

struct error *journal_has_known(struct journal_writer *writer, const char *schema,
                                const char *table, bool *known) {
    /* A background flush uses the same connection, which is not thread-safe, so it has to end
     * first. */
    TRY(flusher_wait(&writer->flusher));
    int64_t found = 0;
    struct error *error = store_each(
        writer->file.store, row_read_integers, &found,
        "SELECT 1 FROM relations WHERE name = json_array(?, ?) LIMIT 1", "tt", schema, table);
    *known = found;
    return error;
}

static struct error *take_table(const struct store_row *row, void *data) {
    struct journal_writer *writer = data;
    writer->last_relation_id = (uint32_t)row_integer(row, 0);
    if (row->values[1].type == STORE_NULL)
        return NULL;
    struct relation *relation = relation_unpack(&writer->file.codec, row_bytes(row, 1));
    if (!relation)
        return store_damaged(writer->file.store, "a table's definition fails its checks");
    remember(writer, relation);
    relation_release(relation);
    return NULL;
}

/* Loads the last version of each table. A driver may keep using one without defining it again, so
 * any mask that has been added to the settings since is applied here. */
struct error *journal_load_tables(struct journal_writer *writer) {
    TRY(store_each(writer->file.store, take_table, writer,
                   "SELECT id, data FROM relations "
                   "WHERE id IN (SELECT max(id) FROM relations GROUP BY name) ORDER BY id",
                   ""));
    struct relations stored = {0};
    relations_add_all(&stored, &writer->tables);
    struct error *error = NULL;
    for (size_t i = 0; i < stored.count && !error; i++) {
        struct relation *current = NULL;
        if (mask_names_table(writer->mask, stored.items[i]))
            error = journal_define(writer, relation_copy(stored.items[i]), NULL, &current);
        relation_release(current);
    }
    relations_free(&stored);
    return error;
}

static void describe(struct buffer *out, const struct relation *relation) {
    buffer_printf(out, "%s(", relation->name);
    for (size_t i = 0; i < relation->column_count; i++)
        buffer_printf(out, "%s%s %s", i ? ", " : "", relation->columns[i].name,
                      relation->columns[i].type);
    buffer_put_byte(out, ')');
}

/* Whether identities prove that the mask still hides each column that it hid in `previous`. */
static bool hides_same_columns(const cJSON *mask, const struct relation *previous,
                               const struct relation *relation) {
    struct relation *marked = relation_copy(relation);
    mask_mark_present(mask, marked);
    bool hides = previous->table_id && previous->table_id == relation->table_id;
    for (size_t i = 0; hides && i < previous->column_count; i++) {
        const struct column *was = &previous->columns[i], *is = relation_twin(marked, was);
        hides = !was->masked || (was->id && is && is->id && is->masked);
    }
    relation_release(marked);
    return hides;
}

/* Whether columns were at most appended: the earlier ones have the same names, types and order, and
 * their ids show that none has moved. */
static bool only_grew(const struct relation *previous, const struct relation *relation) {
    if (!relation_extends(relation, previous))
        return false;
    for (size_t i = 0; i < previous->column_count; i++) {
        const struct column *moved = relation_twin(relation, &previous->columns[i]);
        if (previous->table_id == relation->table_id && moved && moved != &relation->columns[i])
            return false;
    }
    return true;
}

static bool has_masked_column_of(const struct relation *relation, const struct relation *other) {
    for (size_t i = 0; i < other->column_count; i++)
        if (other->columns[i].masked && relation_column(relation, other->columns[i].name))
            return true;
    return false;
}

static bool may_be_copy(const struct relation *relation, const struct relation *other) {
    return relation_extends(relation, other) || (relation_is_named_after(relation, other->table) &&
                                                 has_masked_column_of(relation, other));
}

/* Finds a masked table whose values may now appear unmasked in `relation`, or returns NULL. That is
 * either its own last version, if a masked column may have moved, or a table of another name that
 * may have been renamed or copied to it. */
static const struct relation *likely_origin(const struct journal_writer *writer,
                                            const struct relation *relation) {
    const struct relation *previous = previous_of(writer, relation);
    bool is_masked = mask_names_table(writer->mask, relation);
    if (previous && !is_masked)
        return mask_names_table(writer->mask, previous) ? previous : NULL;
    if (previous)
        return only_grew(previous, relation) || hides_same_columns(writer->mask, previous, relation)
                   ? NULL
                   : previous;
    if (!writer->mask || !writer->in_transaction)
        return NULL;
    for (size_t i = 0; !is_masked && i < writer->tables.count; i++) {
        const struct relation *other = writer->tables.items[i];
        if (mask_names_table(writer->mask, other) && may_be_copy(relation, other))
            return other;
    }
    return NULL;
}

static struct error *guard_change(const struct journal_writer *writer,
                                  const struct relation *origin, const struct relation *relation) {
    struct buffer change = {0};
    describe(&change, origin);
    buffer_put_text(&change, " became ");
    describe(&change, relation);
    const char *text = buffer_text(&change);
    struct error *error = NULL;
    if (!writer->state.accepted || !strstr(writer->state.accepted, text)) {
        error = error_new(ERROR_CONFLICT,
                          "the masked table %s; make sure that `mask` still names what must be "
                          "hidden, then run `moontail source accept %s`",
                          text, writer->source_id);
        error_with(error_with_code(error, "MASK_CHANGED"), "change", text);
    }
    buffer_free(&change);
    return error;
}

struct error *journal_guard_mask(const struct journal_writer *writer,
                                 const struct relation *relation) {
    const struct relation *origin = likely_origin(writer, relation);
    /* A table of another name is taken for a rename or a copy only if the new one appears inside
     * a transaction, among the changes. */
    if (!origin || (!writer->in_transaction && strcmp(origin->name, relation->name) != 0))
        return NULL;
    return guard_change(writer, origin, relation);
}

/* Whether `mask` names a table that the journal does not have yet, with a column that is masked in
 * this one. This table may be about to be renamed to it. */
static bool awaits_new_name(const struct journal_writer *writer, const struct relation *relation) {
    CONFIG_EACH (table, writer->mask) {
        bool awaited = false;
        CONFIG_EACH (name, table) {
            const struct column *column = relation_column(relation, name->valuestring);
            awaited |= column && column->masked;
        }
        for (size_t i = 0; i < writer->tables.count && awaited; i++)
            awaited = !relation_matches(writer->tables.items[i], table->string);
        if (awaited)
            return true;
    }
    return false;
}

/* The mask is written for the table as it is now. A backlog may hold rows from before the table or
 * a masked column was renamed, and those keep the masks that they had. */
static void mark_masks(const struct journal_writer *writer, struct relation *draft,
                       const struct relation *previous) {
    bool lacks_column = mask_mark_present(writer->mask, draft);
    if (!previous || !(lacks_column || awaits_new_name(writer, previous)))
        return;
    for (size_t i = 0; i < draft->column_count; i++) {
        const struct column *earlier = relation_column(previous, draft->columns[i].name);
        draft->columns[i].masked |= earlier && earlier->masked;
    }
}

static bool same_definition(const struct relation *a, const struct relation *b) {
    struct buffer first = {0};
    struct buffer second = {0};
    relation_encode(a, &first);
    relation_encode(b, &second);
    bool same = slice_equal(buffer_slice(&first), buffer_slice(&second));
    buffer_free(&first);
    buffer_free(&second);
    return same;
}

static struct error *announce(struct journal_writer *writer, struct event event,
                              const struct table_change *change) {
    struct buffer encoded = {0};
    if (change)
        table_change_encode(change, &encoded);
    event.op = OP_SCHEMA;
    event.change = buffer_slice(&encoded);
    struct error *error = writer->in_transaction ? journal_append(writer, &event) : NULL;
    buffer_free(&encoded);
    return error;
}

/* Stores that no table has the name of `last` any more. */
static void vacate_name(struct journal_writer *writer, const struct relation *last) {
    struct relation *tombstone = relation_create(last->schema, last->table);
    tombstone->id = ++writer->last_relation_id;
    journal_queue_relation(writer, tombstone, true);
    relation_release(tombstone);
}

static struct error *add_version(struct journal_writer *writer, struct relation *relation,
                                 struct relation *previous, const struct table_change *change) {
    TRY(journal_guard_mask(writer, relation));
    if (previous && previous != journal_relation(writer, relation->schema, relation->table)) {
        TRY(journal_undefine(writer, relation->schema, relation->table, NULL));
        vacate_name(writer, previous);
    }
    relation->id = ++writer->last_relation_id;
    journal_queue_relation(writer, relation, false);
    if (change || table_definition_differs(previous, relation))
        TRY(announce(writer, (struct event){.relation = relation, .previous = previous}, change));
    if (previous)
        forget(writer, previous);
    remember(writer, relation);
    return NULL;
}

struct error *journal_define(struct journal_writer *writer, struct relation *draft,
                             const struct table_change *change, struct relation **relation) {
    struct relation *previous = previous_of(writer, draft);
    mark_masks(writer, draft, previous);
    bool known = previous && same_definition(draft, previous);
    struct error *error = NULL;
    if (!known)
        error = add_version(writer, draft, previous, change);
    else if (change)
        error =
            announce(writer, (struct event){.relation = previous, .previous = previous}, change);
    *relation = error ? NULL : relation_retain(known ? previous : draft);
    relation_release(draft);
    return error;
}

struct error *journal_undefine(struct journal_writer *writer, const char *schema, const char *table,
                               const struct table_change *change) {
    struct relation *last = journal_relation(writer, schema, table);
    if (!last)
        return NULL;
    vacate_name(writer, last);
    TRY(announce(writer, (struct event){.relation = last, .dropped = true}, change));
    forget(writer, last);
    return NULL;
}
