/* A subscription's state, which both its stored record and its owner know. */
#pragma once

/* Stored: never renumber. */
enum subscription_state {
    SUBSCRIPTION_ACTIVE,
    SUBSCRIPTION_PAUSED,
    SUBSCRIPTION_DEAD,
    SUBSCRIPTION_STALE,
};
