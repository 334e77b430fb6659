/* What change capture adds to the host. A driver is one line of `kinds`. */
#include "runtime/entry/module.h"

#include "pipeline/commands/commands.h"

extern const struct kind postgres_source_kind;
extern const struct kind sqlite_source_kind;

static const struct kind *const kinds[] = {
    &postgres_source_kind,
    &sqlite_source_kind,
    NULL,
};

static const struct command_option tail_options[] = {
    {"tables", "A,B", "Only these tables"},
    {"ops", "A,B", "Only these of insert, update, delete, truncate, schema and message"},
    {"snapshot", NULL, "Print the existing rows first"},
    {"after", "CURSOR", "Start after the change that has this cursor"},
    {"since", "TIME", "Start at a time (2024-02-03T10:00:00Z) or an age (15m)"},
    {"json", NULL, "Print JSON on a terminal too"},
    COMMAND_OPTION_YES,
    {0},
};

static const struct command_option confirm_options[] = {COMMAND_OPTION_YES, {0}};

static const struct command_option copy_options[] = {
    {"to", "PLACE", "postgres, which is the default, or directory"},
    {"replace", NULL, "Discard the state that is there already"},
    {0},
};

static const struct command commands[] = {
    {
        .name = "tail",
        .operands = "TARGET",
        .summary = "Print the changes of a database as they commit",
        .details = "TARGET is a postgres:// URL, the path of a SQLite file, or a source of the "
                   "manifest. The first two need no manifest, and what they add to the database is "
                   "removed on exit. A pipe gets one JSON change to a line.",
        .options = tail_options,
        .examples = "moontail tail postgres://localhost/shop --tables users,orders\n"
                    "moontail tail ./app.db --snapshot\n"
                    "moontail tail app:changes --since 15m",
        .main = tail_main,
    },
    {
        .name = "source reset",
        .operands = "ID",
        .summary = "Capture again after a gap",
        .details = "The source starts from the present. Its journal is kept, with the gap in it.",
        .options = confirm_options,
        .examples = "moontail source reset app:changes",
        .main = source_reset_main,
    },
    {
        .name = "source accept",
        .operands = "ID",
        .summary = "Confirm the new columns of a masked table",
        .details = "First make sure that the source's mask names what must be hidden.",
        .options = confirm_options,
        .examples = "moontail source accept app:changes",
        .main = source_accept_main,
    },
    {
        .name = "source drop",
        .operands = "ID",
        .summary = "Remove what a source created in its database",
        .options = confirm_options,
        .examples = "moontail source drop app:changes --yes",
        .main = source_drop_main,
    },
    {
        .name = "state copy",
        .summary = "Copy journals and checkpoints between state_dir and state_url",
        .details = "The manifest names both, and every host must be stopped. Cursors stay valid, "
                   "and the side that is copied is left as it is.",
        .options = copy_options,
        .examples = "moontail state copy\nmoontail state copy --to directory --replace",
        .main = state_copy_main,
    },
    {0},
};

static const struct control_handler handlers[] = {
    {"tail", tail_handle},
    {"source", source_handle},
    {0},
};

const struct module pipeline_module = {
    .name = "pipeline",
    .kinds = kinds,
    .commands = commands,
    .handlers = handlers,
};
