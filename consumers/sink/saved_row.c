/* From a row's JSON back to its values. It reads tokens, because a json column needs its own
 * text. */
#include <math.h>
#include <strings.h>

#include "consumers/sink/saved.h"
#include "runtime/json/reader.h"

/* What a column's type says about its JSON. With a domain, or an untyped column,
 * it says nothing. */
enum form { FORM_PLAIN, FORM_FLOAT, FORM_BINARY, FORM_JSON };

static enum form form_of(const struct column *column) {
    static const struct {
        const char *type;
        enum form form;
    } forms[] = {{"real", FORM_FLOAT},   {"double precision", FORM_FLOAT},
                 {"bytea", FORM_BINARY}, {"blob", FORM_BINARY},
                 {"json", FORM_JSON},    {"jsonb", FORM_JSON}};
    size_t length = strcspn(column->type, "[");
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (strlen(forms[i].type) == length && !strncasecmp(forms[i].type, column->type, length))
            return forms[i].form;
    return FORM_PLAIN;
}

/* Reads past one value, and gives its text; that is empty at the end of an array. */
static struct slice take_value(struct json_reader *reader) {
    const char *start = reader->at;
    int depth = reader->depth;
    if (json_read(reader) == JSON_CLOSE)
        return (struct slice){0};
    while (reader->depth > depth && json_read(reader) != JSON_FAILED)
        continue;
    start += strspn(start, " \t\r:,");
    return (struct slice){start, (size_t)(reader->at - start)};
}

static const char *unescape(const struct json_reader *reader, struct buffer *text) {
    buffer_clear(text);
    text->size = json_unescape(reader->text, buffer_reserve(text, reader->text.size));
    return buffer_text(text);
}

static void put_string(struct buffer *out, struct buffer *text, enum form form) {
    static const char *const names[] = {"NaN", "Infinity", "-Infinity"};
    const double specials[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; form == FORM_FLOAT && i < COUNT_OF(names); i++) {
        if (strcmp(buffer_text(text), names[i]) == 0) {
            value_put_float(out, specials[i]);
            return;
        }
    }
    struct buffer bytes = {0};
    if (form == FORM_BINARY && buffer_put_unbase64(&bytes, buffer_slice(text)))
        value_put_bytes(out, VALUE_BYTES, buffer_slice(&bytes));
    else
        value_put_bytes(out, VALUE_TEXT, buffer_slice(text));
    buffer_free(&bytes);
}

static void put_number(struct buffer *out, struct slice numeral, enum form form) {
    int64_t integer;
    if (form != FORM_FLOAT && json_read_integer(numeral, &integer))
        value_put_integer(out, integer);
    else
        value_put_float(out, strtod(numeral.data, NULL));
}

/* `levels` is how many more levels of arrays there may be; deeper ones stay JSON. */
static void put_value(struct buffer *out, struct slice json, enum form form, int levels) {
    struct json_reader reader;
    struct buffer text = {0};
    json_reader_init(&reader, json);
    enum json_token token = json_read(&reader);
    if (token == JSON_NULL) {
        value_put_tag(out, VALUE_NULL);
    } else if (slice_equal(json, slice_of("\"" VALUE_MASK_TEXT "\""))) {
        value_put_tag(out, VALUE_MASKED);
    } else if (token == JSON_ARRAY && levels) {
        value_put_tag(out, VALUE_ARRAY);
        for (struct slice element; (element = take_value(&reader)).size;)
            put_value(out, element, form, levels - 1);
        value_put_tag(out, VALUE_END);
    } else if (form == FORM_JSON || token == JSON_ARRAY || token == JSON_OBJECT) {
        value_put_bytes(out, VALUE_JSON, json);
    } else if (token == JSON_NUMBER) {
        put_number(out, reader.text, form);
    } else if (token == JSON_STRING) {
        unescape(&reader, &text);
        put_string(out, &text, form);
    } else {
        value_put_tag(out, token == JSON_TRUE ? VALUE_TRUE : VALUE_FALSE);
    }
    buffer_free(&text);
}

static void put_column(struct buffer *out, struct slice json, const struct column *column,
                       bool from_postgres) {
    enum form form = form_of(column);
    if (!from_postgres && form == FORM_JSON)
        form = FORM_PLAIN;
    int levels = form != FORM_JSON ? VALUE_MAX_DEPTH - 1 : strchr(column->type, '[') != NULL;
    put_value(out, json, form, levels);
}

/* Fills `fields` with the text of each column's value. The reader is inside the row's object. */
static struct error *find_columns(struct json_reader *reader, const struct relation *relation,
                                  struct slice *fields, struct buffer *name) {
    while (json_read(reader) == JSON_NAME) {
        const struct column *column = relation_column(relation, unescape(reader, name));
        if (!column)
            return error_new(ERROR_INVALID, "a row has %s, which is not in `columns`", name->data);
        fields[column - relation->columns] = take_value(reader);
    }
    return NULL;
}

static bool enter_field(struct json_reader *reader, struct slice object, const char *name) {
    json_reader_init(reader, object);
    json_read(reader);
    while (json_read(reader) == JSON_NAME) {
        if (slice_equal(reader->text, slice_of(name)))
            return json_read(reader) == JSON_OBJECT;
        take_value(reader);
    }
    return false;
}

struct error *saved_row_read(const struct saved_row *source, struct buffer *row) {
    const struct relation *relation = source->relation;
    struct json_reader reader;
    if (!enter_field(&reader, source->object, source->name))
        return NULL;
    struct slice *fields = memory_alloc((relation->column_count + 1) * sizeof *fields);
    struct buffer name = {0};
    struct error *error = find_columns(&reader, relation, fields, &name);
    buffer_reserve(row, 1);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        if (fields[i].size)
            put_column(row, fields[i], column, source->from_postgres);
        else
            value_put_tag(row, config_includes(source->unchanged, column->name) ? VALUE_UNCHANGED
                                                                                : VALUE_UNSENT);
    }
    buffer_free(&name);
    free(fields);
    return error;
}
