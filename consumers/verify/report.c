#include "consumers/verify/report.h"

#include <inttypes.h>

enum { KEYS_PER_TABLE = 50, LONGEST_KEY = 200 };

const char *const difference_names[] = {"missing", "extra", "changed", NULL};

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* A key may hold anything, so it is cut between characters, and kept to one line. */
static void put_key(struct buffer *out, const char *key) {
    for (size_t i = 0; key[i]; i++) {
        unsigned char byte = (unsigned char)key[i];
        if (i >= LONGEST_KEY && (byte & 0xc0) != 0x80) {
            buffer_printf(out, "...");
            return;
        }
        buffer_put_byte(out, byte < ' ' ? ' ' : byte);
    }
}

void report_rows(struct report *report, enum difference kind, uint64_t count, const char *key) {
    struct table_report *table = &report->table;
    table->counts[kind] += count;
    if (!key || table->line_count == KEYS_PER_TABLE)
        return;
    table->line_count++;
    table->named += count;
    buffer_printf(&table->lines, "  %s ", difference_names[kind]);
    put_key(&table->lines, key);
    if (count > 1)
        buffer_printf(&table->lines, ", %" PRIu64 " times", count);
    buffer_put_byte(&table->lines, '\n');
}

void report_defect(struct report *report, const char *text) {
    report->table.defects++;
    buffer_printf(&report->table.lines, "  %s\n", text);
}

void report_clear_table(struct report *report) {
    buffer_free(&report->table.lines);
    report->table = (struct table_report){0};
}

void report_end_table(struct report *report, struct control_call *call, const char *name,
                      uint64_t rows) {
    const struct table_report *table = &report->table;
    struct buffer out = {0};
    uint64_t total = 0;
    buffer_printf(&out, "%s:%s", name, report->repairs ? " repaired" : "");
    for (size_t kind = 0; kind < DIFFERENCE_KINDS; kind++) {
        if (table->counts[kind])
            buffer_printf(&out, "%s %" PRIu64 " %s", total ? "," : "", table->counts[kind],
                          difference_names[kind]);
        total += table->counts[kind];
    }
    buffer_put_byte(&out, '\n');
    buffer_put(&out, table->lines.data, table->lines.size);
    if (total > table->named)
        buffer_printf(&out, "  and %" PRIu64 " more\n", total - table->named);
    if (total || table->defects) {
        control_write(call, buffer_slice(&out));
        report->differing_tables++;
    }
    report->tables++;
    report->rows += rows;
    buffer_free(&out);
    report_clear_table(report);
}

struct error *report_conclude(const struct report *report, struct control_call *call,
                              const char *id) {
    if (report->differing_tables && !report->repairs)
        return error_new(ERROR_CONFLICT,
                         "%s differs from its source in %" PRIu64 " of %" PRIu64
                         " table%s; `moontail verify %s --repair` mends that",
                         id, report->differing_tables, report->tables, plural(report->tables), id);
    struct buffer out = {0};
    buffer_printf(&out, "%s %sequals its source: %" PRIu64 " row%s in %" PRIu64 " table%s\n", id,
                  report->differing_tables ? "now " : "", report->rows, plural(report->rows),
                  report->tables, plural(report->tables));
    control_write(call, buffer_slice(&out));
    buffer_free(&out);
    return NULL;
}
