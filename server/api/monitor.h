/* /healthz and /metrics. Neither names a site, a table, or what a site called its subscriptions. */
#pragma once

#include "runtime/base/buffer.h"

bool monitor_is_healthy(void);
void monitor_write_metrics(struct buffer *out);
