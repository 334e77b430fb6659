#include "pipeline/source/scan_replay.h"

#include "pipeline/source/scan_driver.h"

struct range_entry {
    struct slice row;
    uint32_t hash;
    uint8_t state;
    bool owns_row;
};

enum { OLD_KEY, NEW_KEY, ENTRY_KEY };

/* A snapshot row does not say that a hidden value has just changed. */
static struct slice value_as_masked(struct slice value) {
    static const char masked = VALUE_MASKED;
    return value_tag_of(value) == VALUE_MASKED_CHANGED ? (struct slice){&masked, 1} : value;
}

void row_key_init(struct row_key *key, const struct relation *relation) {
    *key = (struct row_key){.columns = memory_alloc(relation->column_count + 1)};
    for (size_t i = 0; i < relation->column_count; i++) {
        key->columns[i] = scan_matches_on(relation, &relation->columns[i]);
        key->count = key->columns[i] ? i + 1 : key->count;
    }
}

void row_key_free(struct row_key *key) {
    free(key->columns);
    *key = (struct row_key){0};
}

bool row_key_put(const struct row_key *key, struct slice row, struct buffer *out) {
    size_t start = out->size;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < key->count; i++) {
        struct slice value = value_take(&in);
        if (!key->columns[i])
            continue;
        if (!value_is_sent(value_tag_of(value)))
            return false;
        if (value_tag_of(value) == VALUE_NULL) {
            out->size = start;
            for (in = bytes_of(row); bytes_left(&in); buffer_put(out, value.data, value.size))
                value = value_as_masked(value_take(&in));
            return true;
        }
        buffer_put(out, value.data, value.size);
    }
    return true;
}

void range_rows_add(struct range_rows *rows, struct slice row, bool is_spent) {
    bytes_put_varint(&rows->bytes, row.size);
    if (is_spent)
        buffer_put_spent(&rows->bytes, row);
    else
        buffer_put(&rows->bytes, row.data, row.size);
    rows->count++;
}

/* Its `data` is NULL if the row lacks part of the key. */
static struct slice key_of(struct range_rows *rows, int which, const struct row_key *key,
                           struct slice row) {
    struct buffer *out = &rows->keys[which];
    buffer_clear(out);
    return row_key_put(key, row, out) ? buffer_slice(out) : (struct slice){0};
}

static uint32_t hash_of(struct slice key) {
    uint64_t hash = slice_hash(key);
    return (uint32_t)(hash ^ hash >> 32);
}

/* Indexes the range's rows by key. It is built when the first change comes, so an idle table never
 * needs it. */
static void build_index(struct range_rows *rows, const struct row_key *key) {
    size_t slots = 2;
    while (slots < 2 * rows->count)
        slots *= 2;
    rows->slot_mask = slots - 1;
    rows->slots = memory_alloc(slots * sizeof *rows->slots);
    rows->entries = memory_alloc((rows->count + 1) * sizeof *rows->entries);
    struct bytes in = bytes_of(buffer_slice(&rows->bytes));
    bytes_take(&in, rows->offset);
    for (size_t i = rows->taken; i < rows->count; i++) {
        struct range_entry *entry = &rows->entries[i];
        entry->row = bytes_sized(&in);
        entry->hash = hash_of(key_of(rows, ENTRY_KEY, key, entry->row));
        size_t slot = entry->hash & rows->slot_mask;
        while (rows->slots[slot])
            slot = (slot + 1) & rows->slot_mask;
        rows->slots[slot] = (uint32_t)i + 1;
    }
}

/* The row with a key that is yet to be taken, or NULL. Among equal rows, one that is not gone. */
static struct range_entry *find(struct range_rows *rows, const struct row_key *key,
                                struct slice wanted) {
    uint32_t hash = hash_of(wanted);
    struct range_entry *found = NULL;
    for (size_t slot = hash & rows->slot_mask;
         rows->slots[slot] && (!found || found->state == ROW_GONE);
         slot = (slot + 1) & rows->slot_mask) {
        struct range_entry *entry = &rows->entries[rows->slots[slot] - 1];
        if (entry->hash == hash && rows->slots[slot] > rows->taken &&
            slice_equal(key_of(rows, ENTRY_KEY, key, entry->row), wanted))
            found = entry;
    }
    return found;
}

/* The values that `row` leaves unchanged come from the entry. */
static void replace(struct range_entry *entry, struct slice row) {
    struct buffer merged = {0};
    struct bytes old_in = bytes_of(entry->row);
    for (struct bytes in = bytes_of(row); bytes_left(&in);) {
        struct slice value = value_as_masked(value_take(&in)), old = value_take(&old_in);
        if (value_tag_of(value) == VALUE_UNCHANGED)
            value = old;
        buffer_put(&merged, value.data, value.size);
    }
    if (entry->owns_row)
        free((char *)entry->row.data);
    entry->row = (struct slice){memory_resize(merged.data, merged.size, 1), merged.size};
    entry->owns_row = true;
    entry->state = ROW_CHANGED;
}

/* Updates the entry for a key, after a change has moved a row away from that key or has moved the
 * row `arrived` to it. If two rows can share a key, the change may be about the other one, so the
 * entry must be read again. A row that arrives without all its values is dropped here, and the scan
 * reads it by its key later. */
static void apply_key_change(const struct range_rows *rows, struct range_entry *entry,
                             struct slice arrived) {
    if (!entry)
        return;
    if (rows->keys_repeat)
        entry->state = ROW_UNCERTAIN;
    else if (arrived.data && !row_has_unchanged(arrived))
        replace(entry, arrived);
    else
        entry->state = ROW_GONE;
}

bool range_rows_apply(struct range_rows *rows, const struct row_key *key,
                      const struct event *change) {
    if (!rows->entries)
        build_index(rows, key);
    if (change->op == OP_TRUNCATE) {
        for (size_t i = rows->taken; i < rows->count; i++)
            rows->entries[i].state = ROW_GONE;
        return true;
    }
    struct slice before = change->before.data ? change->before : change->after;
    struct slice old_key = key_of(rows, OLD_KEY, key, before);
    struct slice new_key = change->after.data ? key_of(rows, NEW_KEY, key, change->after) : old_key;
    if (!old_key.data || !new_key.data)
        return false;
    if (change->op == OP_UPDATE && slice_equal(old_key, new_key)) {
        struct range_entry *entry = find(rows, key, new_key);
        if (entry && entry->state <= ROW_CHANGED)
            replace(entry, change->after);
        return true;
    }
    if (change->op != OP_INSERT)
        apply_key_change(rows, find(rows, key, old_key), (struct slice){0});
    if (change->op != OP_DELETE)
        apply_key_change(rows, find(rows, key, new_key), change->after);
    return true;
}

enum row_state range_rows_take(struct range_rows *rows, struct slice *row) {
    if (rows->entries) {
        const struct range_entry *entry = &rows->entries[rows->taken++];
        *row = entry->row;
        return entry->state;
    }
    struct bytes in = bytes_of(buffer_slice(&rows->bytes));
    bytes_take(&in, rows->offset);
    *row = bytes_sized(&in);
    rows->offset = (size_t)(in.at - rows->bytes.data);
    rows->taken++;
    return ROW_READ;
}

void range_rows_free(struct range_rows *rows) {
    for (size_t i = 0; rows->entries && i < rows->count; i++)
        if (rows->entries[i].owns_row)
            free((char *)rows->entries[i].row.data);
    free(rows->entries);
    free(rows->slots);
    buffer_free(&rows->bytes);
    for (size_t i = 0; i < COUNT_OF(rows->keys); i++)
        buffer_free(&rows->keys[i]);
}
