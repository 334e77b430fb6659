#include "consumers/subscription/inspector.h"

#include "consumers/subscription/engine.h"

struct error *inspector_attach(struct subscription *subscription, struct inspector *inspector) {
    if (subscription->inspector)
        return error_new(ERROR_CONFLICT, "%s is being verified already",
                         subscription->record.owner);
    subscription->inspector = inspector;
    engine_schedule(subscription);
    return NULL;
}

void inspector_detach(struct subscription *subscription) {
    subscription->inspector = NULL;
    engine_schedule(subscription);
}

void inspector_wake(struct subscription *subscription) {
    engine_schedule(subscription);
}

void inspector_list_tables(struct subscription *subscription, struct relations *tables) {
    const struct relations *captured = source_tables(subscription->source);
    for (size_t i = 0; i < captured->count; i++)
        if (reading_wants(subscription, captured->items[i]))
            relations_add(tables, captured->items[i]);
}
