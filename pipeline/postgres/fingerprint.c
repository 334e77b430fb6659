/* A stored fingerprint is its facts, a NUL, and its notes. */
#include "pipeline/postgres/fingerprint.h"

#include <stdio.h>

#include "pipeline/journal/fingerprints.h"
#include "runtime/json/parser.h"

struct pg_fingerprint *pg_fingerprint_find(const struct pg_fingerprints *all, Oid oid) {
    struct pg_fingerprint *found = map_find_number(&all->by_oid, oid);
    return found && found->facts ? found : NULL;
}

static void clear(struct pg_fingerprint *fingerprint) {
    free(fingerprint->facts);
    cJSON_Delete(fingerprint->notes);
    cJSON_Delete(fingerprint->labels);
}

static struct pg_fingerprint *put(struct pg_fingerprints *all, Oid oid, const char *facts,
                                  cJSON *notes) {
    struct pg_fingerprint *fingerprint = map_put_number(&all->by_oid, oid, sizeof *fingerprint);
    clear(fingerprint);
    *fingerprint = (struct pg_fingerprint){.oid = oid, .facts = text_copy(facts), .notes = notes};
    return fingerprint;
}

static bool touch(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint) {
    return all->is_dirty = fingerprint->is_dirty = true;
}

void pg_fingerprint_set(struct pg_fingerprints *all, Oid oid, const char *facts, cJSON *notes) {
    touch(all, put(all, oid, facts, notes));
}

static struct error *take_stored(void *data, uint64_t oid, struct slice stored) {
    struct bytes in = bytes_of(stored);
    const char *facts = bytes_string(&in);
    cJSON *notes;
    TRY(error_wrap(json_parse(bytes_take(&in, bytes_left(&in)), &notes),
                   "a table's fingerprint is malformed"));
    put(data, (Oid)oid, facts, notes);
    return NULL;
}

struct error *pg_fingerprints_load(struct pg_fingerprints *all, struct journal_writer *journal) {
    return journal_each_fingerprint(journal, take_stored, all);
}

static void store(struct pg_fingerprint *fingerprint, struct journal_writer *journal) {
    struct buffer stored = {0};
    if (fingerprint->facts) {
        buffer_put(&stored, fingerprint->facts, strlen(fingerprint->facts) + 1);
        json_tree(&(struct json_writer){.out = &stored}, fingerprint->notes);
    }
    journal_set_fingerprint(journal, fingerprint->oid, buffer_slice(&stored));
    buffer_free(&stored);
    fingerprint->is_dirty = false;
}

void pg_fingerprints_store(struct pg_fingerprints *all, struct journal_writer *journal) {
    if (!all->is_dirty)
        return;
    MAP_EACH (struct pg_fingerprint, fingerprint, &all->by_oid) {
        if (fingerprint->is_dirty)
            store(fingerprint, journal);
        if (!fingerprint->facts)
            map_remove(&all->by_oid, fingerprint);
    }
    all->is_dirty = false;
}

void pg_fingerprints_free(struct pg_fingerprints *all) {
    MAP_EACH (struct pg_fingerprint, fingerprint, &all->by_oid)
        clear(fingerprint);
    map_clear(&all->by_oid);
    *all = (struct pg_fingerprints){0};
}

cJSON *pg_json_member(cJSON *object, const char *name) {
    cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return member ? member : cJSON_AddObjectToObject(object, name);
}

bool pg_fingerprint_note(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                         const char *name, cJSON *value) {
    if (!fingerprint) {
        cJSON_Delete(value);
        return false;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(fingerprint->notes, name);
    cJSON_AddItemToObject(fingerprint->notes, name, value);
    return touch(all, fingerprint);
}

/* A partition that is known, and not as empty, needs no note. */
bool pg_fingerprint_note_write(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                               Oid partition) {
    if (!fingerprint)
        return false;
    char key[16];
    snprintf(key, sizeof key, "%u", partition);
    cJSON *parts = pg_json_member(fingerprint->notes, "parts");
    if (json_get(parts, key) && !json_get_flag(json_get(parts, key), "empty"))
        return false;
    cJSON *part = pg_json_member(parts, key);
    cJSON_DeleteItemFromObjectCaseSensitive(part, "empty");
    cJSON_AddTrueToObject(part, "written");
    return touch(all, fingerprint);
}

bool pg_facts_have_label(const cJSON *facts, const char *label) {
    CONFIG_EACH (column, json_get(facts, "columns"))
        if (config_includes(json_get(column, "labels"), label))
            return true;
    return false;
}

static cJSON *known_labels(const struct pg_fingerprint *fingerprint) {
    cJSON *facts = json_parse_own(fingerprint->facts), *labels = cJSON_CreateArray();
    CONFIG_EACH (column, json_get(facts, "columns")) {
        CONFIG_EACH (label, json_get(column, "labels"))
            cJSON_AddItemToArray(labels, cJSON_CreateString(label->valuestring));
    }
    cJSON_Delete(facts);
    return labels;
}

bool pg_fingerprint_note_label(struct pg_fingerprints *all, struct pg_fingerprint *fingerprint,
                               struct slice label) {
    if (!fingerprint)
        return false;
    if (!fingerprint->labels)
        fingerprint->labels = known_labels(fingerprint);
    CONFIG_EACH (known, fingerprint->labels)
        if (slice_equal(label, slice_of(known->valuestring)))
            return false;
    char *text = text_copy_n(label.data, label.size);
    cJSON_AddItemToArray(fingerprint->labels, cJSON_CreateString(text));
    pg_json_member(pg_json_member(fingerprint->notes, "labels"), text);
    free(text);
    return touch(all, fingerprint);
}
