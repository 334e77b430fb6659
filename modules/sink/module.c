#include "runtime/host/module.h"
#include "modules/sink/sink.h"

const struct module sink_module = {
    .name = "sink",
    .kinds = (const struct kind *const[]){&sink_kind, NULL},
};
