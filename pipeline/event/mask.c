#include "pipeline/event/mask.h"

bool mask_names_table(const cJSON *mask, const struct relation *relation) {
    CONFIG_EACH (table, mask)
        if (relation_matches(relation, table->string))
            return true;
    return false;
}

const char *mask_mark_present(const cJSON *mask, struct relation *relation) {
    const char *missing = NULL;
    CONFIG_EACH (table, mask) {
        if (!relation_matches(relation, table->string))
            continue;
        CONFIG_EACH (name, table) {
            const struct column *column = relation_column(relation, name->valuestring);
            if (column)
                relation->columns[column - relation->columns].masked = true;
            else
                missing = name->valuestring;
        }
    }
    return missing;
}

struct error *mask_mark(const cJSON *mask, struct relation *relation) {
    const char *missing = mask_mark_present(mask, relation);
    if (missing)
        return error_new(ERROR_INVALID,
                         "mask names the column %s, which %s does not have; correct the mask",
                         missing, relation->name);
    for (size_t i = 0; i < relation->column_count; i++)
        if (relation->columns[i].masked && relation->columns[i].key)
            return error_new(ERROR_INVALID,
                             "mask names %s, a key column of %s, without which rows cannot be told "
                             "apart; take it out of the mask",
                             relation->columns[i].name, relation->name);
    return NULL;
}

static bool has_masked_column(const struct relation *relation) {
    for (size_t i = 0; relation && i < relation->column_count; i++)
        if (relation->columns[i].masked)
            return true;
    return false;
}

static bool is_hidden_by_mask(enum value_tag tag) {
    return value_is_sent(tag) && tag != VALUE_NULL && tag != VALUE_MASKED &&
           tag != VALUE_MASKED_CHANGED;
}

/* `earlier` is the row that this one replaces, or empty. */
static void put_masked(struct buffer *out, const struct relation *relation, struct slice row,
                       struct slice earlier) {
    struct bytes in = bytes_of(row);
    struct bytes earlier_in = bytes_of(earlier);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        struct slice earlier_value = value_take(&earlier_in);
        if (!relation->columns[i].masked || !is_hidden_by_mask(value_tag_of(value)))
            buffer_put(out, value.data, value.size);
        else if (value_is_sent(value_tag_of(earlier_value)) && !slice_equal(value, earlier_value))
            value_put_tag(out, VALUE_MASKED_CHANGED);
        else
            value_put_tag(out, VALUE_MASKED);
    }
}

void mask_event(struct event *event, struct buffer *scratch) {
    if (!has_masked_column(event->relation))
        return;
    buffer_clear(scratch);
    put_masked(scratch, event->relation, event->before, (struct slice){0});
    size_t split = scratch->size;
    put_masked(scratch, event->relation, event->after, event->before);
    if (event->before.data)
        event->before = (struct slice){scratch->data, split};
    if (event->after.data)
        event->after = (struct slice){scratch->data + split, scratch->size - split};
}
