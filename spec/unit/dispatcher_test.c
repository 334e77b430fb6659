/* Runs the dispatcher against a simulated consumer, through seeded schedules of failures, timeouts,
 * skips, replays and crashes. The consumer's own record of what it has applied is the oracle. */
#undef NDEBUG
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "consumers/subscription/dispatcher.h"

#ifdef MOONTAIL_FAULTS
enum { SCHEDULES = 50000 }; /* sanitizers make each far slower */
#else
enum { SCHEDULES = 1000000 };
#endif
enum { MOST_EVENTS = 16, MOST_LANES = 4, MOST_STEPS = 100000 };

struct world {
    uint64_t random;
    struct dispatch_policy policy;
    bool transactional;
    size_t count;
    struct item events[MOST_EVENTS];
    uint64_t rows[MOST_EVENTS][2]; /* before and after */
    bool poison[MOST_EVENTS];
    int troubles; /* how many more things may go wrong */

    struct dispatcher dispatcher;
    int64_t now_ms;
    size_t event_of[MOST_EVENTS]; /* by item number */
    size_t read;                  /* the next event to add */
    size_t checkpoint;            /* an event, as is the next */
    size_t stored;
    bool restarting;
    size_t blocker[MOST_LANES];

    bool skipped[MOST_EVENTS];
    bool applied[MOST_EVENTS];
    bool uncommitted[MOST_EVENTS];
};

static uint64_t schedule;

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "schedule %" PRIu64 "\n", schedule), assert(condition)))

static size_t below(struct world *world, size_t bound) {
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return (size_t)((world->random >> 32) * bound >> 32);
}

static bool goes_wrong(struct world *world, size_t one_in) {
    return world->troubles > 0 && below(world, one_in) == 0 && world->troubles--;
}

static void make_world(struct world *world) {
    world->transactional = below(world, 3) == 0;
    world->policy = (struct dispatch_policy){
        .lanes = world->transactional ? 1 : 1 + below(world, MOST_LANES),
        .halves = true,
        .retry = {.initial_ms = 10, .max_ms = 80},
    };
    world->policy.batch_size = 1 + below(world, 8);
    world->policy.batch_bytes = 4 + below(world, 20);
    world->policy.wait_ms = below(world, 3) == 0 ? 100 : 0;
    world->count = 1 + below(world, MOST_EVENTS);
    world->troubles = (int)below(world, 8);
    for (size_t i = 0; i < world->count; i++) {
        struct item *event = &world->events[i];
        event->bytes = (uint32_t)below(world, 6);
        world->rows[i][0] = below(world, 6);
        world->rows[i][1] = below(world, 5) == 0 ? below(world, 6) : world->rows[i][0];
        event->flags = below(world, 10) == 0 ? ITEM_BARRIER : 0;
        if (!world->transactional || i + 1 == world->count || below(world, 4) == 0)
            event->flags |= ITEM_COMMITS;
        world->poison[i] = below(world, 20) == 0;
    }
}

static void roll_back(struct world *world) {
    for (size_t i = 0; i < world->count; i++)
        world->uncommitted[i] = false;
}

/* An event commits if it is the last of its transaction that was not skipped. */
static bool commits(const struct world *world, size_t event) {
    while (!(world->events[event].flags & ITEM_COMMITS))
        if (!world->skipped[++event])
            return false;
    return true;
}

static void read_some(struct world *world) {
    for (size_t more = 1 + below(world, 8); more && world->read < world->count; more--) {
        size_t event = world->read++;
        if (world->skipped[event])
            continue;
        struct item item = world->events[event];
        item.flags |= commits(world, event) ? ITEM_COMMITS : 0;
        world->event_of[world->dispatcher.end] = event;
        if (world->policy.lanes > 1 && !(item.flags & ITEM_BARRIER))
            dispatcher_route(&world->dispatcher, &item, world->rows[event][0],
                             world->rows[event][1]);
        dispatcher_add(&world->dispatcher, item);
    }
}

static bool must_precede(const struct world *world, size_t earlier, size_t later) {
    const uint64_t *a = world->rows[earlier], *b = world->rows[later];
    return world->policy.lanes == 1 || a[0] == b[0] || a[0] == b[1] || a[1] == b[0] ||
           a[1] == b[1] ||
           (world->events[earlier].flags | world->events[later].flags) & ITEM_BARRIER;
}

static bool holds(const struct world *world, const struct lane *lane, size_t event) {
    for (size_t i = 0; i < lane->count; i++)
        if (world->event_of[lane->items[i]] == event)
            return true;
    return false;
}

/* A batch is within its limits, and follows all that must precede it. Nothing that must follow it
 * is out beside it. */
static void check_batch(const struct world *world, const struct lane *lane) {
    size_t first = world->event_of[lane->items[0]], bytes = 0;
    for (size_t i = 0; i < lane->count; i++) {
        size_t event = world->event_of[lane->items[i]];
        bytes += world->events[event].bytes;
        EXPECT(i == 0 || lane->items[i] > lane->items[i - 1]);
        EXPECT(lane->count == 1 || !(world->events[event].flags & ITEM_BARRIER));
        for (size_t earlier = 0; earlier < event; earlier++)
            EXPECT(!must_precede(world, earlier, event) || holds(world, lane, earlier) ||
                   world->skipped[earlier] || world->applied[earlier] ||
                   world->uncommitted[earlier]);
    }
    EXPECT(lane->count <= world->policy.batch_size);
    EXPECT(lane->count == 1 || bytes <= world->policy.batch_bytes);
    for (size_t i = 0; i < world->policy.lanes; i++) {
        const struct lane *other = &world->dispatcher.lanes[i];
        if (other != lane && other->state == BATCH_OUT)
            EXPECT(!must_precede(world, world->event_of[other->items[0]], first));
    }
}

static void apply(struct world *world, size_t event) {
    EXPECT(!world->uncommitted[event]);
    world->uncommitted[event] = true;
    if (!commits(world, event))
        return;
    for (size_t i = 0; i < world->count; i++)
        world->applied[i] |= world->uncommitted[i];
    roll_back(world);
}

static enum outcome_kind consume(struct world *world, const struct lane *lane) {
    if (goes_wrong(world, 5))
        return (enum outcome_kind)(OUTCOME_ERROR + below(world, 4));
    for (size_t i = 0; i < lane->count; i++)
        if (world->poison[world->event_of[lane->items[i]]])
            return OUTCOME_ERROR;
    for (size_t i = 0; i < lane->count; i++)
        apply(world, world->event_of[lane->items[i]]);
    return OUTCOME_SUCCESS;
}

static void answer(struct world *world, struct lane *lane) {
    struct outcome outcome = {consume(world, lane), below(world, 200)};
    if (outcome.kind != OUTCOME_SUCCESS)
        roll_back(world);
    enum verdict verdict = dispatcher_settle(&world->dispatcher, lane, outcome, world->now_ms);
    if (verdict != VERDICT_RETRY)
        return;
    size_t event = world->event_of[lane->items[0]];
    uint64_t wait_ms = (uint64_t)(lane->due_ms - world->now_ms);
    EXPECT(wait_ms <= world->policy.retry.max_ms);
    EXPECT(wait_ms >= outcome.retry_after_ms || wait_ms == world->policy.retry.max_ms);
    EXPECT(lane->blocked == (lane->count == 1 && outcome.kind != OUTCOME_OUTAGE));
    world->blocker[lane - world->dispatcher.lanes] = event;
    if (lane->blocked && world->poison[event] && below(world, 2)) {
        world->skipped[event] = true;
        dispatcher_set_aside(&world->dispatcher, lane, outcome.kind);
    }
}

static void restart(struct world *world) {
    dispatcher_supersede(&world->dispatcher);
    world->restarting = true;
}

/* The operator skips only what is truly bad, so a run ends only if halving finds exactly that. */
static void skip_poison(struct world *world, struct lane *lane) {
    size_t event = world->blocker[lane - world->dispatcher.lanes];
    if (!lane->blocked || !world->poison[event])
        return;
    world->skipped[event] = true;
    if (world->transactional)
        restart(world);
    else
        dispatcher_skip(&world->dispatcher, lane);
}

static void crash(struct world *world) {
    dispatcher_free(&world->dispatcher);
    dispatcher_init(&world->dispatcher, &world->policy);
    world->read = world->checkpoint = world->stored;
    world->restarting = false;
    roll_back(world);
}

static void move_checkpoint(struct world *world) {
    const struct dispatcher *dispatcher = &world->dispatcher;
    size_t reached = world->checkpoint;
    if (dispatcher->checkpoint == dispatcher->end)
        reached = world->read;
    else if (dispatcher->checkpoint)
        reached = world->event_of[dispatcher->checkpoint - 1] + 1;
    for (; world->checkpoint < reached; world->checkpoint++)
        EXPECT(world->applied[world->checkpoint] || world->skipped[world->checkpoint]);
    if (below(world, 3) == 0)
        world->stored = world->checkpoint;
}

static void step(struct world *world) {
    struct dispatcher *dispatcher = &world->dispatcher;
    if ((world->restarting || dispatcher->must_rewind) && !dispatcher_has(dispatcher, BATCH_OUT)) {
        dispatcher_rewind(dispatcher);
        roll_back(world);
        world->read = world->checkpoint;
        world->restarting = false;
    }
    world->now_ms += (int64_t)below(world, 80);
    dispatcher_tick(dispatcher, world->now_ms);
    struct lane *lane = &dispatcher->lanes[below(world, world->policy.lanes)];
    if (lane->state != BATCH_IDLE && lane->state != BATCH_BACKING_OFF) {
        answer(world, lane);
    } else if (!world->restarting) {
        read_some(world);
        if (dispatcher_send(dispatcher, lane, world->now_ms))
            check_batch(world, lane);
    }
    if (below(world, 2))
        skip_poison(world, lane);
    move_checkpoint(world);
    if (goes_wrong(world, 30))
        crash(world);
    else if (goes_wrong(world, 30))
        restart(world);
}

static void simulate(uint64_t seed) {
    struct world world = {.random = seed * 0x9e3779b97f4a7c15U};
    make_world(&world);
    dispatcher_init(&world.dispatcher, &world.policy);
    for (int steps = 0; world.checkpoint < world.count; steps++) {
        EXPECT(steps < MOST_STEPS);
        step(&world);
    }
    for (size_t i = 0; i < world.count; i++)
        EXPECT(world.applied[i] != world.poison[i]);
    dispatcher_free(&world.dispatcher);
}

/* At 50 ms an item and a timeout of 5 s, only batches of under 100 items succeed. */
static void check_size_settles(void) {
    struct dispatch_policy policy = {
        1, 500, SIZE_MAX, 0, 5000, true, {.initial_ms = 1, .max_ms = 1}};
    struct dispatcher dispatcher;
    dispatcher_init(&dispatcher, &policy);
    for (int i = 0; i < 20000; i++)
        dispatcher_add(&dispatcher, (struct item){.flags = ITEM_COMMITS});
    int timeouts = 0, batches = 0;
    for (int64_t now_ms = 0; dispatcher_send(&dispatcher, dispatcher.lanes, now_ms); batches++) {
        bool fits = dispatcher.lanes->count < 100;
        now_ms += fits ? 50 * (int64_t)dispatcher.lanes->count : 5000;
        timeouts += !fits;
        dispatcher_settle(&dispatcher, dispatcher.lanes,
                          (struct outcome){.kind = fits ? OUTCOME_SUCCESS : OUTCOME_TIMEOUT},
                          now_ms);
    }
    EXPECT(dispatcher.checkpoint == 20000 && timeouts <= 2 && batches < 20000 / 60);
    dispatcher_free(&dispatcher);
}

/* A batch goes when it is full or its first item has waited, whichever comes first. */
static void check_batch_waits(void) {
    struct dispatch_policy policy = {
        .lanes = 1, .batch_size = 3, .batch_bytes = 100, .wait_ms = 50};
    struct dispatcher dispatcher;
    dispatcher_init(&dispatcher, &policy);
    struct lane *lane = dispatcher.lanes;
    const struct {
        int64_t now_ms;
        uint32_t bytes; /* of an item that comes then, or 0 */
        size_t sent;
    } steps[] = {{1000, 1, 0}, {1049, 1, 0}, {1050, 0, 2},  {1060, 1, 0},
                 {1061, 1, 0}, {1062, 1, 3}, {1070, 60, 0}, {1071, 40, 2}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (steps[i].bytes)
            dispatcher_add(&dispatcher, (struct item){steps[i].bytes, 0, ITEM_COMMITS});
        bool is_sent = dispatcher_send(&dispatcher, lane, steps[i].now_ms);
        EXPECT((is_sent ? lane->count : 0) == steps[i].sent);
        EXPECT(is_sent || dispatcher_tick(&dispatcher, steps[i].now_ms) != INT64_MAX);
        dispatcher_settle(&dispatcher, lane, (struct outcome){0}, steps[i].now_ms);
    }
    dispatcher_free(&dispatcher);
}

int main(void) {
    const char *seed = getenv("MOONTAIL_SEED");
    uint64_t first = (seed ? strtoull(seed, NULL, 10) : 1) * SCHEDULES;
    check_size_settles();
    check_batch_waits();
    for (schedule = first; schedule < first + SCHEDULES; schedule++)
        simulate(schedule);
    return 0;
}
