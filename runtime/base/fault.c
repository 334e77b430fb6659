#include "runtime/base/fault.h"

#ifdef MOONTAIL_FAULTS

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/memory.h"

#define FAULT_NAME(name) #name,
static const char *const names[] = {FAULT_POINTS(FAULT_NAME)};

static struct fault {
    long nth; /* 0 when not set */
    bool kills;
    bool repeats;
    atomic_long hits;
} faults[FAULT_POINT_COUNT];

static void read_setting(char *setting) {
    const char *name = strsep(&setting, ":");
    const char *action = strsep(&setting, ":");
    for (size_t i = 0; action && i < FAULT_POINT_COUNT; i++) {
        if (strcmp(name, names[i]) == 0) {
            faults[i].nth = setting ? strtol(setting, NULL, 10) : 1;
            faults[i].repeats = setting && strchr(setting, '+');
            faults[i].kills = strcmp(action, "kill") == 0;
            return;
        }
    }
    (void)fprintf(stderr, "MOONTAIL_FAULT: no fault point is named %s\n", name);
    abort();
}

static void read_settings(void) {
    char *settings = text_copy(getenv("MOONTAIL_FAULT"));
    for (char *rest = settings; rest && *rest;)
        read_setting(strsep(&rest, ","));
    free(settings);
}

bool fault_hit(enum fault_point point) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    struct fault *fault = &faults[point];
    long hit = ++fault->hits;
    if (!fault->nth || hit < fault->nth || (hit > fault->nth && !fault->repeats))
        return false;
    if (fault->kills)
        (void)raise(SIGKILL);
    return true;
}

#endif
