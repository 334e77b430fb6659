/* Postgres never reuses an attnum, and a new column takes the next one. So at any moment between
 * the two definitions, a table has all the columns that are in both (KEPT), some of those that
 * were dropped (DROPPED), and the first few of those that were added (ADDED). */
#include "pipeline/postgres/attnums.h"

#include <sys/param.h>

enum fate { ABSENT, KEPT, DROPPED, ADDED };

struct history {
    enum fate *fates; /* by attnum, from 1 */
    uint32_t last;
    size_t counts[ADDED + 1];
    bool has_altered_kept;   /* a column that was kept may have been renamed */
    bool is_after_additions; /* to judge by the order of xids, which proves nothing */
};

static const struct column *column_by_id(const struct relation *relation, uint32_t id) {
    for (size_t i = 0; relation && i < relation->column_count; i++)
        if (relation->columns[i].id == id)
            return &relation->columns[i];
    return NULL;
}

static void read_history(struct history *history, const struct pg_evidence *evidence) {
    const struct relation *recorded = evidence->recorded;
    const cJSON *earlier = json_get(evidence->recorded_facts, "columns");
    const cJSON *columns = json_get(evidence->facts, "columns"),
                *was = earlier ? earlier->child : NULL;
    uint32_t known = (uint32_t)cJSON_GetArraySize(earlier);
    for (size_t i = 0; recorded && i < recorded->column_count; i++)
        known = MAX(known, recorded->columns[i].id);
    history->fates = memory_alloc(((size_t)cJSON_GetArraySize(columns) + 1) * sizeof(enum fate));
    CONFIG_EACH (now, columns) {
        uint32_t attnum = ++history->last;
        bool was_there = column_by_id(recorded, attnum);
        enum fate fate = json_get(now, "name")         ? (was_there ? KEPT : ADDED)
                         : was_there || attnum > known ? DROPPED
                                                       : ABSENT;
        history->counts[history->fates[attnum] = fate]++;
        int64_t xmin = json_get_integer(now, "xmin");
        history->has_altered_kept |= fate == KEPT && xmin != json_get_integer(was, "xmin");
        history->is_after_additions |=
            fate == ADDED && (int32_t)(evidence->xid - (uint32_t)xmin) >= 0;
        was = was ? was->next : NULL;
    }
}

/* Gives the columns the attnums in order, with or without those that were dropped. */
static bool number_in_order(struct relation *sent, const struct history *history,
                            bool with_dropped) {
    size_t index = 0;
    for (uint32_t attnum = 1; attnum <= history->last; attnum++) {
        enum fate fate = history->fates[attnum];
        if (fate == ABSENT || (fate == DROPPED && !with_dropped))
            continue;
        if (index < sent->column_count)
            sent->columns[index++].id = attnum;
        else if (fate == KEPT)
            return false;
    }
    return index == sent->column_count;
}

static uint32_t attnum_now(const cJSON *facts, const char *name) {
    uint32_t attnum = 0;
    CONFIG_EACH (column, json_get(facts, "columns")) {
        attnum++;
        if (json_get_text(column, "name") && strcmp(json_get_text(column, "name"), name) == 0)
            return attnum;
    }
    return 0;
}

static void guess(struct relation *sent, const struct pg_evidence *evidence,
                  const struct history *history) {
    uint32_t last = 0;
    for (size_t i = 0; i < sent->column_count; i++) {
        const char *name = sent->columns[i].name;
        const struct column *recorded =
            evidence->recorded ? relation_column(evidence->recorded, name) : NULL;
        uint32_t earlier = recorded ? recorded->id : 0, later = attnum_now(evidence->facts, name);
        if (later > last && (earlier <= last || history->is_after_additions))
            last = later;
        else if (earlier > last)
            last = earlier;
        else
            while (++last <= history->last && history->fates[last] == ABSENT)
                continue;
        sent->columns[i].id = last;
    }
}

static bool prove(struct relation *sent, const struct history *history) {
    const size_t *counts = history->counts;
    if (!counts[DROPPED] || sent->column_count == counts[KEPT])
        return number_in_order(sent, history, false);
    return !counts[ADDED] && sent->column_count == counts[KEPT] + counts[DROPPED] &&
           number_in_order(sent, history, true);
}

/* A guess counts as proved if only dropped columns can be wrong in it, since that does no lasting
 * harm. */
bool pg_find_attnums(struct relation *sent, const struct pg_evidence *evidence) {
    struct history history = {0};
    read_history(&history, evidence);
    bool proved = prove(sent, &history);
    if (!proved) {
        guess(sent, evidence, &history);
        proved = history.counts[DROPPED] && !history.counts[ADDED] && !history.has_altered_kept &&
                 sent->column_count >= history.counts[KEPT] &&
                 sent->column_count <= history.counts[KEPT] + history.counts[DROPPED];
    }
    free(history.fates);
    return proved;
}
