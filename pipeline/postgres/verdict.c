#include "pipeline/postgres/verdict.h"

#include "runtime/json/parser.h"

void pg_verdict_add(struct pg_verdict *verdict, enum rows_effect rows, const char *reason) {
    struct table_change *whole = &verdict->whole;
    if (whole->rows == rows || whole->rows == ROWS_UNKNOWN)
        return;
    whole->rows = whole->rows == ROWS_SAME ? rows : ROWS_UNKNOWN;
    whole->reason = slice_of(reason);
}

void pg_verdict_add_loss(struct pg_verdict *verdict, const char *reason) {
    verdict->whole = (struct table_change){.rows = ROWS_UNKNOWN, .reason = slice_of(reason)};
}

/* Notes that a column's values were rewritten. If it is part of the key, the rows cannot be matched
 * with their old selves, so the effect is ROWS_UNKNOWN. */
static void add_rewrite(struct pg_verdict *verdict, const struct column *column,
                        const char *reason) {
    pg_verdict_add(verdict, column->key ? ROWS_UNKNOWN : ROWS_REWRITTEN, reason);
}

struct state {
    const cJSON *facts;
    const cJSON *notes;
};

struct comparison {
    struct pg_verdict *verdict;
    struct state was, now;
    bool was_altered; /* ALTER TABLE may have written its rows anew */
};

/* A fact that the earlier state lacks, as after an upgrade, is no difference. */
static bool differs(const cJSON *was, const cJSON *now, const char *name) {
    return json_get(was, name) && !cJSON_Compare(json_get(was, name), json_get(now, name), true);
}

static const cJSON *part_of(const cJSON *half, const char *oid) {
    return json_get(json_get(half, "parts"), oid);
}

/* When the setting `publication` changes, the stream moves to the new one without losing a change.
 * In that case only a different row filter affects the table. */
static void compare_publication(const struct comparison *c) {
    const cJSON *was = c->was.facts, *now = c->now.facts;
    if (!json_get(was, "publication"))
        return;
    bool stayed = false;
    CONFIG_EACH (route, json_get(was, "routes"))
        stayed |= config_includes(json_get(now, "routes"), route->valuestring);
    bool is_same = !differs(was, now, "publication");
    if (is_same && differs(was, now, "version"))
        pg_verdict_add_loss(c->verdict,
                            "the publication was altered, and may have left changes out");
    else if (is_same && !stayed)
        pg_verdict_add_loss(c->verdict,
                            "it left the publication for a time, or its filters changed");
    else if (differs(was, now, "filter") || differs(now, was, "filter"))
        pg_verdict_add(c->verdict, ROWS_UNKNOWN, "its row filter changed");
    c->verdict->was_republished = c->verdict->whole.rows == ROWS_UNKNOWN;
}

/* Whether consumers may hold rows of this part from a file that has since been replaced. A
 * relation's first file is named after its OID. */
static bool has_new_file(const struct comparison *c, const cJSON *part) {
    const cJSON *was = part_of(c->was.facts, part->string);
    const cJSON *noted = part_of(c->was.notes, part->string);
    if (was)
        return differs(was, part, "file") && !json_get_flag(noted, "empty");
    return noted && json_get_integer(part, "file") != strtoll(part->string, NULL, 10);
}

/* TRUNCATE, VACUUM FULL and CLUSTER keep the TOAST table, and a rewrite by ALTER TABLE makes a new
 * one. For a table that has none, only the rows of pg_attribute tell them apart. */
static bool was_altered(const struct comparison *c) {
    CONFIG_EACH (part, json_get(c->now.facts, "parts")) {
        int64_t toast = json_get_integer(part, "toast");
        if (has_new_file(c, part) &&
            (!toast || toast != json_get_integer(part_of(c->was.facts, part->string), "toast")))
            return true;
    }
    return false;
}

static bool has_renamed_label(const cJSON *was, const cJSON *now) {
    CONFIG_EACH (label, json_get(was, "labels"))
        if (differs(json_get(was, "labels"), json_get(now, "labels"), label->string))
            return true;
    return false;
}

static void compare_column(const struct comparison *c, const cJSON *was, const cJSON *now,
                           const struct column *column) {
    if (!was && (c->was_altered || json_get_flag(now, "missing")))
        add_rewrite(c->verdict, column, "a column was added with a default");
    else if (was && !json_get(was, "name"))
        add_rewrite(c->verdict, column, "a column was added to the publication");
    else if (c->was_altered && differs(was, now, "xmin"))
        add_rewrite(c->verdict, column, "a column was converted");
    else if (has_renamed_label(was, now))
        add_rewrite(c->verdict, column, "an enum's label or a composite type changed");
}

static void compare_columns(const struct comparison *c, const struct relation *relation) {
    const cJSON *earlier = json_get(c->was.facts, "columns");
    if (!earlier)
        return;
    c->verdict->judged_columns = true;
    const cJSON *was = earlier->child;
    uint32_t attnum = 0;
    size_t index = 0;
    bool has_lost = false;
    CONFIG_EACH (now, json_get(c->now.facts, "columns")) {
        attnum++;
        if (index < relation->column_count && relation->columns[index].id == attnum)
            compare_column(c, was, now, &relation->columns[index++]);
        has_lost |= !json_get(now, "name") && (!was || json_get(was, "name"));
        was = was ? was->next : NULL;
    }
    bool has_gained = (int)attnum > cJSON_GetArraySize(earlier);
    if (json_get_flag(c->was.notes, "doubtful") ||
        (json_get_flag(c->was.notes, "unseen") && has_lost && has_gained))
        pg_verdict_add(c->verdict, ROWS_REWRITTEN,
                       "columns were dropped and added among changes, in an unknown order");
    CONFIG_EACH (label, json_get(c->was.notes, "labels"))
        if (!pg_facts_have_label(c->now.facts, label->string))
            pg_verdict_add(c->verdict, ROWS_REWRITTEN, "a new label of an enum was renamed");
}

static struct slice text_of(const cJSON *object, const char *name) {
    const char *text = json_get_text(object, name);
    return text ? slice_of(text) : (struct slice){0};
}

static void add_part(const struct comparison *c, enum rows_effect rows, const cJSON *noted,
                     const char *reason) {
    struct pg_verdict *verdict = c->verdict;
    verdict->parts = memory_resize(verdict->parts, verdict->part_count + 1, sizeof *verdict->parts);
    verdict->parts[verdict->part_count++] = (struct table_change){
        .rows = rows,
        .lossless = true,
        .reason = slice_of(reason),
        .where = text_of(noted, "where"),
        .bounds = text_of(noted, "bounds"),
    };
}

/* Whether a partition got its file from a TRUNCATE of the whole table, which the stream tells. */
static bool is_truncated_whole(const struct comparison *c, const cJSON *part) {
    return json_get_integer(part, "xmin") == json_get_integer(c->was.notes, "truncated_by") &&
           !differs(part_of(c->was.facts, part->string), part, "toast");
}

/* An ALTER TABLE that rewrites a partition leaves no trace of a TRUNCATE that came before it, so
 * rows may have gone then too. */
static void add_new_file(const struct comparison *c, const cJSON *noted) {
    if (c->was_altered && c->verdict->whole.rows != ROWS_SAME)
        pg_verdict_add(c->verdict, ROWS_UNKNOWN, "its partitions were rewritten or truncated");
    else
        add_part(c, ROWS_REMOVED, noted, "a partition was truncated or rewritten");
}

static bool has_stayed(const struct comparison *c, const char *oid) {
    const cJSON *was = part_of(c->was.facts, oid), *now = part_of(c->now.facts, oid);
    return was && now && !differs(was, now, "link");
}

/* Whether it was created below a part that was attached by then, so that its rows were all sent. */
static bool was_born_attached(const struct comparison *c, const cJSON *part) {
    const char *parent = json_get_text(part, "parent");
    if (!json_get_flag(part, "born") || part_of(c->was.facts, part->string))
        return false;
    return !parent || has_stayed(c, parent) || was_born_attached(c, part_of(c->now.facts, parent));
}

/* Whether a partition that was empty, or is new, has another file now. It may have been unlogged
 * for a time, and rows written then were never sent. */
static bool may_have_been_filled(const struct comparison *c, const cJSON *part) {
    const cJSON *was = part_of(c->was.facts, part->string);
    int64_t first_file = was ? json_get_integer(was, "file") : strtoll(part->string, NULL, 10);
    return json_get_integer(part, "file") != first_file && !has_new_file(c, part);
}

/* The stream sent changes of a partition that no check had seen. Unless it was attached from its
 * birth on, it may have been detached after them, lost rows, and been attached again. */
static bool may_have_been_away(const struct comparison *c, const cJSON *part) {
    return !part_of(c->was.facts, part->string) && part_of(c->was.notes, part->string) &&
           !was_born_attached(c, part);
}

static void compare_partitions(const struct comparison *c) {
    const char *const gone = "a partition was detached or dropped";
    CONFIG_EACH (part, json_get(c->was.facts, "parts")) {
        const cJSON *noted = part_of(c->was.notes, part->string);
        if (json_get_integer(part, "file") && !has_stayed(c, part->string) &&
            !json_get_flag(noted, "empty"))
            add_part(c, ROWS_REMOVED, noted, gone);
    }
    CONFIG_EACH (noted, json_get(c->was.notes, "parts"))
        if (!part_of(c->was.facts, noted->string) && !part_of(c->now.facts, noted->string))
            add_part(c, ROWS_REMOVED, NULL, gone);
    CONFIG_EACH (part, json_get(c->now.facts, "parts")) {
        const cJSON *noted = part_of(c->now.notes, part->string);
        if (!json_get_integer(part, "file") || !json_get(part, "xmin"))
            continue;
        if (has_new_file(c, part) && !is_truncated_whole(c, part))
            add_new_file(c, noted);
        else if (may_have_been_away(c, part))
            add_part(c, ROWS_REMOVED, noted, "a new partition may have been detached for a time");
        else if (!has_stayed(c, part->string) && !was_born_attached(c, part) &&
                 !json_get_flag(noted, "empty"))
            add_part(c, ROWS_ADDED, noted, "a partition was attached");
        else if (may_have_been_filled(c, part) && !json_get_flag(noted, "empty"))
            add_part(c, ROWS_ADDED, noted, "a partition may have been filled while unlogged");
    }
    if (json_get_flag(c->was.notes, "refilled"))
        pg_verdict_add(c->verdict, ROWS_UNKNOWN,
                       "a transaction truncated and filled it, and may have truncated a partition");
}

/* Postgres refuses SET UNLOGGED only for a table that a publication names itself. */
static bool must_stay_logged(const struct comparison *c) {
    CONFIG_EACH (route, json_get(c->was.facts, "routes"))
        if (text_has_prefix(route->valuestring, "table") && !strchr(route->valuestring, '/') &&
            config_includes(json_get(c->now.facts, "routes"), route->valuestring))
            return true;
    return false;
}

/* A publication sends nothing for a table while it is unlogged, and afterwards the only trace is a
 * new file, as after any rewrite. So a new file may mean lost changes, unless it came from a
 * TRUNCATE in the stream, which makes earlier changes irrelevant. */
static void compare_storage(const struct comparison *c) {
    const cJSON *part = json_get(c->now.facts, "parts")->child;
    const cJSON *was = part_of(c->was.facts, part->string);
    if (!json_get_flag(c->now.facts, "sends_truncate") && was && has_new_file(c, part))
        pg_verdict_add(c->verdict, ROWS_REMOVED,
                       "it may have been truncated, which the publication leaves out");
    bool was_emptied = cJSON_Compare(json_get(c->now.facts, "emptied_by"),
                                     json_get(c->was.notes, "truncated_by"), true);
    if (!c->was_altered || was_emptied || must_stay_logged(c))
        return;
    /* A conversion of a column explains the new file. The table may still have been unlogged before
     * that, so changes may have been lost. */
    if (c->verdict->whole.rows == ROWS_REWRITTEN)
        c->verdict->whole.lossless = false;
    else
        pg_verdict_add(c->verdict, ROWS_UNKNOWN, "it was rewritten, and may have been unlogged");
}

void pg_verdict_compare(struct pg_verdict *verdict, const struct pg_fingerprint *was,
                        const cJSON *facts, const cJSON *notes, const struct relation *relation) {
    cJSON *earlier = json_parse_own(was->facts);
    struct comparison comparison = {verdict, {earlier, was->notes}, {facts, notes}, false};
    comparison.was_altered = was_altered(&comparison);
    compare_publication(&comparison);
    compare_columns(&comparison, relation);
    compare_partitions(&comparison);
    if (json_get_flag(was->notes, "entered_filter"))
        pg_verdict_add(verdict, ROWS_REWRITTEN,
                       "a row entered the publication's row filter without its large values");
    if (cJSON_GetArraySize(json_get(facts, "parts")) == 1)
        compare_storage(&comparison);
    cJSON_Delete(earlier);
}

/* Whether values look the same under both definitions of a column. A change of a length or
 * precision alters values only by rewriting the table, and the fingerprint shows that
 * separately. */
static bool reads_alike(const struct column *was, const struct column *is) {
    bool are_texts = was->neutral.kind == KIND_TEXT && is->neutral.kind == KIND_TEXT;
    return are_texts || (was->base_type == is->base_type && was->is_array == is->is_array);
}

void pg_verdict_compare_definitions(struct pg_verdict *verdict, const struct relation *previous,
                                    const struct relation *relation) {
    if (!table_keeps_key(previous, relation))
        pg_verdict_add(verdict, ROWS_UNKNOWN, "its key changed");
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *is = &relation->columns[i], *was = relation_twin(previous, is);
        if (!was && !verdict->judged_columns)
            add_rewrite(verdict, is, "a column was added, perhaps with a default");
        else if (was &&
                 !(verdict->judged_columns ? reads_alike(was, is) : column_same_type(was, is)))
            add_rewrite(verdict, is, "a column was converted");
        else if (was && was->masked != is->masked)
            add_rewrite(verdict, is, "its mask changed");
    }
}

void pg_verdict_free(struct pg_verdict *verdict) {
    free(verdict->parts);
}
