#include "consumers/subscription/upstream.h"

enum { MAX_UPSTREAMS = 8 };

static struct {
    const struct kind *kind;
    const struct upstream *upstream;
} registered[MAX_UPSTREAMS];

void upstream_register(const struct kind *kind, const struct upstream *upstream) {
    size_t slot = 0;
    while (registered[slot].kind && registered[slot].kind != kind)
        if (++slot == MAX_UPSTREAMS)
            abort();
    registered[slot].kind = kind;
    registered[slot].upstream = upstream;
}

const struct upstream *upstream_of(const struct entry *from) {
    static const struct upstream plain_source = {.source = source_of};
    for (size_t slot = 0; slot < MAX_UPSTREAMS; slot++)
        if (registered[slot].kind == from->kind)
            return registered[slot].upstream;
    return &plain_source;
}

struct source *upstream_source(const struct entry *from) {
    const struct upstream *upstream = upstream_of(from);
    return upstream->source ? upstream->source(from) : NULL;
}

const struct view *upstream_view(const struct entry *from) {
    const struct upstream *upstream = upstream_of(from);
    return upstream->view ? upstream->view(from) : NULL;
}
