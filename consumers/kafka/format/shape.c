#include "consumers/kafka/format/shape.h"

#include "consumers/kafka/format/members.h"
#include "runtime/entry/config.h"
#include "runtime/json/parser.h"

enum { MOST_COLUMNS = 2000 }; /* SQLite's limit, which is above Postgres's */

static void forget(struct shape *shape) {
    for (size_t i = 0; shape->defaults && i < shape->relation->column_count; i++)
        free(shape->defaults[i]);
    free(shape->defaults);
    free(shape->fields);
    relation_release(shape->relation);
    *shape = (struct shape){.signature = shape->signature, .candidate = shape->candidate};
    shape->signature.size = 0;
}

static void sign_names(struct buffer *out, struct slice object) {
    struct members members;
    for (members_open(&members, object); members_next(&members);)
        bytes_put_sized(out, members.name);
    buffer_put_byte(out, '"');
}

static void sign(struct buffer *out, const struct description *description) {
    buffer_clear(out);
    bytes_put_sized(out, description->table_header);
    bytes_put_sized(out, description->identities_header);
    if (description->table_header.size)
        return;
    bytes_put_sized(out, description->schema_name);
    bytes_put_sized(out, description->table_name);
    bytes_put_sized(out, description->schema);
    sign_names(out, description->key);
    if (!description->schema.data)
        sign_names(out, description->row);
}

static struct error *too_wide(void) {
    return error_new(ERROR_INVALID, "it has more than %d columns", MOST_COLUMNS);
}

static struct error *read_header(struct shape *shape, const struct description *description) {
    shape->relation = field_read_table(description->table_header, description->identities_header);
    if (!shape->relation)
        return error_new(ERROR_INVALID, "its header " HEADER_TABLE " is damaged");
    if (shape->relation->column_count > MOST_COLUMNS)
        return too_wide();
    shape->is_native = true;
    shape->fields = memory_alloc((shape->relation->column_count + 1) * sizeof *shape->fields);
    for (size_t i = 0; i < shape->relation->column_count; i++) {
        const struct column *column = &shape->relation->columns[i];
        shape->fields[i] = field_of_column(column);
        if (column_is_dynamic(column))
            shape->fields[i].form = column_is_blob(column) ? FORM_BYTES : FORM_ANY;
    }
    return NULL;
}

static struct error *add_field(struct shape *shape, const char *name, struct field field,
                               const cJSON *fallback) {
    size_t count = shape->relation->column_count;
    if (count == MOST_COLUMNS)
        return too_wide();
    field_add_column(shape->relation, name, field);
    shape->fields = memory_resize(shape->fields, count + 1, sizeof *shape->fields);
    shape->defaults = memory_resize(shape->defaults, count + 1, sizeof *shape->defaults);
    shape->fields[count] = field;
    struct buffer text = {0};
    if (fallback)
        json_tree(&(struct json_writer){.out = &text}, fallback);
    shape->defaults[count] = fallback ? buffer_take(&text) : NULL;
    return NULL;
}

static struct error *add_described(struct shape *shape, const cJSON *envelope) {
    const cJSON *columns = NULL;
    CONFIG_EACH (part, json_get(envelope, "fields")) {
        const char *name = json_get_text(part, "field");
        if (name && (strcmp(name, "before") == 0 || strcmp(name, "after") == 0))
            columns = json_get(part, "fields");
    }
    if (!columns)
        return error_new(ERROR_INVALID, "its schema does not describe `before` or `after`");
    CONFIG_EACH (column, columns) {
        const char *name = json_get_text(column, "field");
        if (!name)
            return error_new(ERROR_INVALID, "its schema has a column without a name");
        TRY(add_field(shape, name, field_of_schema(column), json_get(column, "default")));
    }
    return NULL;
}

static char *name_of(struct slice escaped) {
    struct buffer name = {0};
    members_unescape(&name, escaped);
    return buffer_take(&name);
}

static struct error *add_columns(struct shape *shape, const struct description *description) {
    struct error *error = NULL;
    if (description->schema.data) {
        cJSON *envelope;
        TRY(json_parse(description->schema, &envelope));
        error = add_described(shape, envelope);
        cJSON_Delete(envelope);
        return error;
    }
    struct members members;
    for (members_open(&members, description->row); !error && members_next(&members);) {
        char *name = name_of(members.name);
        error = add_field(shape, name, (struct field){.form = FORM_ANY, .optional = true}, NULL);
        free(name);
    }
    return error;
}

static void mark_key(struct relation *relation, struct slice key) {
    unsigned key_ordinal = 0;
    struct members members;
    members_open(&members, key);
    for (size_t seen = 0; seen < MOST_COLUMNS && members_next(&members); seen++) {
        char *name = name_of(members.name);
        const struct column *column = relation_column(relation, name);
        if (column && !column->key)
            relation->columns[column - relation->columns].key = ++key_ordinal;
        free(name);
    }
    for (size_t i = 0; i < relation->column_count; i++)
        relation->columns[i].identity = relation->columns[i].key || key_ordinal == 0;
}

static struct error *read_foreign(struct shape *shape, const struct description *description) {
    char *schema = name_of(description->schema_name), *table = name_of(description->table_name);
    shape->relation = relation_create(schema, table);
    free(schema);
    free(table);
    TRY(add_columns(shape, description));
    mark_key(shape->relation, description->key);
    return NULL;
}

struct error *shape_update(struct shape *shape, const struct description *description) {
    sign(&shape->candidate, description);
    if (slice_equal(buffer_slice(&shape->candidate), buffer_slice(&shape->signature)))
        return NULL;
    forget(shape);
    TRY(description->table_header.size ? read_header(shape, description)
                                       : read_foreign(shape, description));
    shape->relation->id = (uint32_t)shape->relation->serial;
    buffer_put(&shape->signature, shape->candidate.data, shape->candidate.size);
    return NULL;
}

void shape_free(struct shape *shape) {
    forget(shape);
    buffer_free(&shape->signature);
    buffer_free(&shape->candidate);
}
