#include "runtime/entry/module.h"
#include "consumers/sink/sink.h"

static const struct command commands[] = {
    {.name = "test",
     .operands = "SINK",
     .summary = "Run a sink's script on saved events",
     .details = "It starts no source and moves no checkpoint, so it works beside a running host. "
                "The script has its entry's capabilities, and what it writes or sends is real.",
     .options = (const struct command_option[]){{"events", "FILE", "Lines saved from `tail`"}, {0}},
     .examples = "moontail tail app:pg > events.jsonl\nmoontail test search --events events.jsonl",
     .main = sink_test_main},
    {0},
};

const struct module sink_module = {
    .name = "sink",
    .kinds = (const struct kind *const[]){&sink_kind, NULL},
    .commands = commands,
    .handlers = (const struct control_handler[]){{"test", sink_test_handle}, {0}},
};
