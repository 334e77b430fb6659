#include "consumers/kafka/format/rows.h"

#include "consumers/kafka/format/members.h"
#include "runtime/json/parser.h"

/* What is well-formed in a journal has to be checked when it comes from a broker. */
static bool values_are_sound(struct slice values) {
    struct bytes in = bytes_of(values);
    while (bytes_left(&in)) {
        struct value value = value_read(&in);
        if ((value.tag == VALUE_JSON && !json_well_formed(value.bytes)) ||
            (value.tag == VALUE_ARRAY && !values_are_sound(value.bytes)))
            return false;
    }
    return !in.failed;
}

static bool read_exact(struct rows *rows, size_t count, struct slice header) {
    buffer_clear(&rows->exact_bytes);
    if (!buffer_put_unbase64(&rows->exact_bytes, header))
        return false;
    for (struct bytes in = bytes_of(buffer_slice(&rows->exact_bytes)); bytes_left(&in);) {
        uint64_t index = bytes_varint(&in);
        struct slice value = value_take(&in);
        if (in.failed || index >= 2 * count || !values_are_sound(value))
            return false;
        rows->exact[index] = value;
    }
    return true;
}

struct error *rows_begin(struct rows *rows, const struct shape *shape, struct slice exact_header) {
    size_t count = shape->relation->column_count;
    if (rows->capacity <= count) {
        rows->capacity = count + 1;
        rows->exact = memory_resize(rows->exact, 2 * rows->capacity, sizeof *rows->exact);
        rows->cells = memory_resize(rows->cells, rows->capacity, sizeof *rows->cells);
    }
    memset(rows->exact, 0, 2 * count * sizeof *rows->exact);
    if (shape->is_native && !read_exact(rows, count, exact_header))
        return error_new(ERROR_INVALID, "its header " HEADER_EXACT " is damaged");
    return NULL;
}

static const struct column *find_column(struct rows *rows, const struct relation *relation,
                                        size_t likely, struct slice name) {
    if (likely < relation->column_count) {
        struct slice key = relation->columns[likely].json_key;
        if (slice_equal(name, (struct slice){key.data + 1, key.size - 3}))
            return &relation->columns[likely];
    }
    rows->scratch.string.size = 0;
    members_unescape(&rows->scratch.string, name);
    return relation_column(relation, buffer_text(&rows->scratch.string));
}

static struct error *split(struct rows *rows, const struct relation *relation,
                           struct slice object) {
    memset(rows->cells, 0, relation->column_count * sizeof *rows->cells);
    size_t count = 0;
    struct members members;
    for (members_open(&members, object); members_next(&members); count++) {
        const struct column *column = find_column(rows, relation, count, members.name);
        if (!column || count == relation->column_count)
            return error_new(ERROR_INVALID, "a row has other columns than its table");
        rows->cells[column - relation->columns] = members.value;
    }
    if (count == 0 && (relation->column_count || *object.data != '{'))
        return error_new(ERROR_INVALID, "a row has no columns");
    return NULL;
}

/* Debezium fills what Postgres did not send with null, the column's default or its type's zero. */
static bool is_stand_in(struct rows *rows, const struct shape *shape, size_t column) {
    struct slice json = rows->cells[column];
    if (!json.data || *json.data == 'n')
        return true;
    if (shape->defaults[column] && slice_equal(json, slice_of(shape->defaults[column])))
        return true;
    struct buffer *zero = &rows->scratch.text;
    struct field field = shape->fields[column];
    if (field.form == FORM_STRING || field.form == FORM_NUMERIC) {
        const char *point = memchr(json.data, '.', json.size);
        field.size = point ? (int32_t)(json.data + json.size - point - 2) : 0;
        field.form = json.size > 2 ? FORM_NUMERIC : FORM_STRING;
    }
    zero->size = 0;
    field_write_absent(&(struct json_writer){.out = zero}, field);
    return slice_equal(json, buffer_slice(zero));
}

static bool carries_key_alone(struct rows *rows, const struct shape *shape) {
    for (size_t i = 0; i < shape->relation->column_count; i++)
        if (!shape->relation->columns[i].identity && !is_stand_in(rows, shape, i))
            return false;
    return true;
}

static bool is_unavailable(struct field field, struct slice json) {
    if (json.size < sizeof "__debezium_unavailable_value")
        return false;
    const char *text = field_unavailable(field);
    if (text && slice_equal(json, slice_of(text)))
        return true;
    return field.form == FORM_JSON && is_unavailable((struct field){.form = FORM_HSTORE}, json);
}

struct error *rows_read(struct rows *rows, const struct shape *shape, enum image image,
                        struct slice object, bool doubts, struct slice *row) {
    const struct relation *relation = shape->relation;
    TRY(split(rows, relation, object));
    bool identity_only =
        image == IMAGE_BEFORE && (shape->is_native || (doubts && carries_key_alone(rows, shape)));
    struct buffer *out = &rows->images[image];
    buffer_clear(out);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        struct slice json = rows->cells[i], exact = rows->exact[2 * i + image];
        if (exact.data)
            buffer_put(out, exact.data, exact.size);
        else if (!json.data || (identity_only && !column->identity))
            value_put_tag(out, VALUE_UNSENT);
        else if (!shape->is_native && is_unavailable(shape->fields[i], json))
            value_put_tag(out, image == IMAGE_AFTER ? VALUE_UNCHANGED : VALUE_UNSENT);
        else if (!decode_value(&rows->scratch, shape->fields[i], json, out))
            return error_new(ERROR_INVALID, "column %s does not hold a value of type %s",
                             column->name, column->type);
    }
    *row = (struct slice){buffer_text(out), out->size};
    return NULL;
}

void rows_free(struct rows *rows) {
    buffer_free(&rows->images[IMAGE_BEFORE]);
    buffer_free(&rows->images[IMAGE_AFTER]);
    decode_scratch_free(&rows->scratch);
    buffer_free(&rows->exact_bytes);
    free(rows->exact);
    free(rows->cells);
}
