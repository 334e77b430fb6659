/* The recent rate and lag of each source and subscription, sampled while the host has a server.
 * They are kept in memory, at three resolutions, for 10 minutes, 2 hours and 24 hours. */
#pragma once

#include "runtime/json/writer.h"

enum { SAMPLE_RESOLUTIONS = 3 };

void samples_start(void);
void samples_stop(void);
void samples_forget(void);

/* An object with `step_ms`, `end_at`, and the lists `rate`, `lag` and `behind_ms`, oldest first. A
 * source's lag is in bytes. The lists are empty for an id that has not been sampled. */
void samples_write(struct json_writer *json, const char *id, int resolution);
/* An object with each id's rates of the last minute, oldest first. */
void samples_write_rates(struct json_writer *json);
