#include "pipeline/postgres/dial.h"

static void *connect_link(void *data) {
    struct pg_dial *dial = data;
    dial->error = pg_connect(dial->config, PG_FOR_REPLICATION, dial->interrupt, &dial->link);
    return NULL;
}

void pg_dial_start(struct pg_dial *dial, const cJSON *config, const struct interrupt *interrupt) {
    *dial = (struct pg_dial){.config = config, .interrupt = interrupt};
    dial->has_thread = pthread_create(&dial->thread, NULL, connect_link, dial) == 0;
    if (!dial->has_thread)
        dial->error = error_new(ERROR_UNAVAILABLE, "cannot start a thread");
}

struct error *pg_dial_finish(struct pg_dial *dial, struct error *meanwhile,
                             struct pg_connection **link) {
    if (dial->has_thread)
        pthread_join(dial->thread, NULL);
    *link = dial->link;
    if (!meanwhile)
        return dial->error;
    error_free(dial->error);
    return meanwhile;
}
