#include "pipeline/sqlite/triggers/template.h"

#include "runtime/base/embedded.h"

struct scope {
    const cJSON *members;
    const cJSON *item; /* of the list at hand, or NULL */
};

static const char *next_line(const char *line) {
    return strchr(line, '\n') + 1;
}

/* The member that the tag's name, at `name`, stands for. */
static const cJSON *find(struct scope scope, const char *name) {
    char *key = text_copy_n(name, strcspn(name, "}"));
    const cJSON *member = json_get(scope.item, key);
    member = member ? member : json_get(scope.members, key);
    free(key);
    return member;
}

static void fill_line(struct buffer *out, const char *line, struct scope scope) {
    const char *end = next_line(line);
    if (*line == '\n' || text_has_prefix(line + strspn(line, " "), "--"))
        return;
    for (const char *tag; (tag = memchr(line, '{', end - line)); line = strstr(tag, "}}") + 2) {
        buffer_put(out, line, tag - line);
        buffer_put_text(out, find(scope, tag + 2)->valuestring);
    }
    buffer_put(out, line, end - line);
}

static void fill_lines(struct buffer *out, const char *line, const char *end, struct scope scope) {
    for (; line < end; line = next_line(line))
        fill_line(out, line, scope);
}

void template_fill(struct buffer *out, const char *path, const cJSON *members) {
    const char *at = embedded_find(path)->data;
    struct scope scope = {members, NULL};
    for (const char *opening; (opening = strstr(at, "{{#"));) {
        const char *closing = strstr(opening, "{{/");
        const cJSON *section = find(scope, opening + 3);
        fill_lines(out, at, opening, scope);
        if (cJSON_IsTrue(section))
            fill_lines(out, next_line(opening), closing, scope);
        CONFIG_EACH (item, section)
            fill_lines(out, next_line(opening), closing, (struct scope){members, item});
        at = next_line(closing);
    }
    fill_lines(out, at, at + strlen(at), scope);
}
