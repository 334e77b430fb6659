#include "data/value/relation.h"

#include <ctype.h>
#include <strings.h>

#include "runtime/base/bytes.h"

struct relation *relation_create(const char *schema, const char *table) {
    static atomic_uint_fast64_t serials;
    struct relation *relation = memory_alloc(sizeof *relation);
    relation->references = 1;
    relation->serial = ++serials;
    relation->schema = text_copy(schema);
    relation->table = text_copy(table);
    relation->name = text_format("%s.%s", schema, table);
    return relation;
}

static void put_string(struct buffer *out, const char *text) {
    buffer_put(out, text, strlen(text) + 1);
}

struct column *relation_add_column(struct relation *relation, const char *name, const char *type) {
    struct buffer texts = {0};
    put_string(&texts, name);
    size_t type_at = texts.size;
    put_string(&texts, type);
    size_t key_at = texts.size;
    json_key(&(struct json_writer){.out = &texts}, slice_of(name));
    char *kept = memcpy(memory_alloc(texts.size + 1), texts.data, texts.size);
    relation->columns =
        memory_resize(relation->columns, relation->column_count + 1, sizeof *relation->columns);
    struct column *column = &relation->columns[relation->column_count++];
    *column = (struct column){
        .name = kept, .type = kept + type_at, .json_key = {kept + key_at, texts.size - key_at}};
    buffer_free(&texts);
    return column;
}

struct relation *relation_retain(struct relation *relation) {
    relation->references++;
    return relation;
}

void relation_release(struct relation *relation) {
    if (!relation || --relation->references)
        return;
    for (size_t i = 0; i < relation->column_count; i++)
        free(relation->columns[i].name);
    free(relation->columns);
    free(relation->schema);
    free(relation->table);
    free(relation->name);
    free(relation);
}

const struct column *relation_column(const struct relation *relation, const char *name) {
    for (size_t i = 0; i < relation->column_count; i++)
        if (strcmp(relation->columns[i].name, name) == 0)
            return &relation->columns[i];
    return NULL;
}

const struct column *relation_twin(const struct relation *relation, const struct column *column) {
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *other = &relation->columns[i];
        if (column->id && other->id ? column->id == other->id
                                    : strcmp(column->name, other->name) == 0)
            return other;
    }
    return NULL;
}

bool column_same_type(const struct column *a, const struct column *b) {
    return strcmp(a->type, b->type) == 0 && column_type_equal(a->neutral, b->neutral);
}

const struct column *relation_key(const struct relation *relation, unsigned key_ordinal) {
    for (size_t i = 0; i < relation->column_count; i++)
        if (relation->columns[i].key == key_ordinal)
            return &relation->columns[i];
    return NULL;
}

bool relation_identified_by_key(const struct relation *relation) {
    for (size_t i = 0; i < relation->column_count; i++)
        if (relation->columns[i].key && !relation->columns[i].identity)
            return false;
    return true;
}

bool relation_matches(const struct relation *relation, const char *name) {
    return strcasecmp(name, relation->name) == 0 || strcasecmp(name, relation->table) == 0;
}

bool relation_is_named_after(const struct relation *relation, const char *table) {
    const char *name = relation->table;
    for (const char *at = name; *table && (at = strcasestr(at, table)); at++)
        if ((at == name || !isalpha((unsigned char)at[-1]) || isupper((unsigned char)*at)) &&
            !islower((unsigned char)at[strlen(table)]))
            return true;
    return false;
}

bool relation_extends(const struct relation *relation, const struct relation *earlier) {
    if (relation->column_count < earlier->column_count)
        return false;
    for (size_t i = 0; i < earlier->column_count; i++)
        if (strcmp(relation->columns[i].name, earlier->columns[i].name) != 0 ||
            strcmp(relation->columns[i].type, earlier->columns[i].type) != 0)
            return false;
    return true;
}

void relations_add(struct relations *relations, struct relation *relation) {
    relations->items =
        memory_resize(relations->items, relations->count + 1, sizeof(struct relation *));
    relations->items[relations->count++] = relation_retain(relation);
}

void relations_add_all(struct relations *relations, const struct relations *more) {
    for (size_t i = 0; i < more->count; i++)
        relations_add(relations, more->items[i]);
}

struct relation *relations_find(const struct relations *relations, const char *schema,
                                const char *table) {
    for (size_t i = 0; i < relations->count; i++) {
        struct relation *relation = relations->items[i];
        if (strcmp(relation->table, table) == 0 && strcmp(relation->schema, schema) == 0)
            return relation;
    }
    return NULL;
}

/* Higher is closer; 0 does not fit. */
static int closeness(const struct relation *relation, const char *name) {
    if (strcmp(name, relation->name) == 0)
        return 3;
    return strcmp(name, relation->table) == 0 ? 2 : relation_matches(relation, name);
}

struct error *relations_resolve(const struct relations *relations, const char *name,
                                struct relation **relation) {
    const struct relation *rival = NULL;
    int best = 0;
    *relation = NULL;
    for (size_t i = 0; i < relations->count; i++) {
        int fit = closeness(relations->items[i], name);
        if (fit > best) {
            best = fit;
            *relation = relations->items[i];
            rival = NULL;
        } else if (fit && fit == best) {
            rival = relations->items[i];
        }
    }
    if (!*relation)
        return error_new(ERROR_NOT_FOUND, "no captured table is named %s", name);
    if (rival)
        return error_new(ERROR_INVALID, "%s fits both %s and %s; write the one that you mean", name,
                         (*relation)->name, rival->name);
    return NULL;
}

void relations_free(struct relations *relations) {
    for (size_t i = 0; i < relations->count; i++)
        relation_release(relations->items[i]);
    free(relations->items);
    *relations = (struct relations){0};
}

/* relation = 0xff, sized extras, plain; or only plain, which is UTF-8 and so never starts with 0xff
 * extras   = varint table id, then for each column:
 *            varint id, deferrable byte, kind byte, element byte, varint precision, zigzag scale
 * plain    = schema NUL, table NUL, then to the end, for each column:
 *            name NUL, type NUL, flags byte, varint key, varint base type, zigzag modifier */
enum { HAS_EXTRAS = 0xff };
enum { FLAG_IDENTITY = 1, FLAG_NOT_NULL = 2, FLAG_MASKED = 4, FLAG_ARRAY = 8, FLAG_CALL = 16 };

void relation_encode_plain(const struct relation *relation, struct buffer *out) {
    put_string(out, relation->schema);
    put_string(out, relation->table);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        put_string(out, column->name);
        put_string(out, column->type);
        buffer_put_byte(out, column->identity * FLAG_IDENTITY | column->not_null * FLAG_NOT_NULL |
                                 column->masked * FLAG_MASKED | column->is_array * FLAG_ARRAY |
                                 column->default_is_call * FLAG_CALL);
        bytes_put_varint(out, column->key);
        bytes_put_varint(out, column->base_type);
        bytes_put_signed(out, column->modifier);
    }
}

void relation_encode(const struct relation *relation, struct buffer *out) {
    struct buffer extras = {0};
    bytes_put_varint(&extras, relation->table_id);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        bytes_put_varint(&extras, column->id);
        buffer_put_byte(&extras, column->deferrable);
        buffer_put_byte(&extras, (int)column->neutral.kind);
        buffer_put_byte(&extras, (int)column->neutral.element);
        bytes_put_varint(&extras, column->neutral.precision);
        bytes_put_signed(&extras, column->neutral.scale);
    }
    buffer_put_byte(out, HAS_EXTRAS);
    bytes_put_sized(out, buffer_slice(&extras));
    buffer_free(&extras);
    relation_encode_plain(relation, out);
}

static enum column_kind take_kind(struct bytes *in) {
    uint8_t kind = bytes_u8(in);
    return kind < KIND_COUNT ? kind : KIND_OTHER;
}

static bool take_extras(struct relation *relation, struct slice extras) {
    struct bytes in = bytes_of(extras);
    relation->table_id = bytes_varint(&in);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct column *column = &relation->columns[i];
        column->id = (uint32_t)bytes_varint(&in);
        column->deferrable = bytes_u8(&in);
        column->neutral.kind = take_kind(&in);
        column->neutral.element = take_kind(&in);
        column->neutral.precision = (uint32_t)bytes_varint(&in);
        column->neutral.scale = (int32_t)bytes_signed(&in);
    }
    return !in.failed;
}

/* In the plain form, only a column from SQLite lacks a base type. */
static struct column_type type_of_plain(const struct column *column) {
    return column->base_type
               ? column_type_of_postgres(column->base_type, column->modifier, column->is_array)
               : column_type_of_sqlite(column->type);
}

struct relation *relation_decode(struct slice encoded) {
    struct bytes in = bytes_of(encoded), ahead = in;
    struct slice extras = {0};
    if (bytes_u8(&ahead) == HAS_EXTRAS) {
        extras = bytes_sized(&ahead);
        in = ahead;
    }
    const char *schema = bytes_string(&in);
    struct relation *relation = relation_create(schema, bytes_string(&in));
    while (bytes_left(&in)) {
        const char *name = bytes_string(&in);
        struct column *column = relation_add_column(relation, name, bytes_string(&in));
        uint8_t flags = bytes_u8(&in);
        column->identity = flags & FLAG_IDENTITY;
        column->not_null = flags & FLAG_NOT_NULL;
        column->masked = flags & FLAG_MASKED;
        column->is_array = flags & FLAG_ARRAY;
        column->default_is_call = flags & FLAG_CALL;
        column->key = (unsigned)bytes_varint(&in);
        column->base_type = (uint32_t)bytes_varint(&in);
        column->modifier = (int32_t)bytes_signed(&in);
        column->neutral = type_of_plain(column);
    }
    if (!in.failed && (!extras.data || take_extras(relation, extras)))
        return relation;
    relation_release(relation);
    return NULL;
}

struct relation *relation_copy(const struct relation *relation) {
    struct buffer encoded = {0};
    relation_encode(relation, &encoded);
    struct relation *copy = relation_decode(buffer_slice(&encoded));
    buffer_free(&encoded);
    return copy;
}

struct relation *relation_copy_as(const struct relation *relation, const char *schema,
                                  const char *table) {
    struct relation renamed = {
        .table_id = relation->table_id,
        .schema = (char *)schema,
        .table = (char *)table,
        .columns = relation->columns,
        .column_count = relation->column_count,
    };
    return relation_copy(&renamed);
}
