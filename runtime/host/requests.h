/* The control requests that the host answers itself. */
#pragma once

#include "runtime/control/control.h"
#include "runtime/json/writer.h"

void host_handle_reload(struct control_call *call);
void host_handle_status(struct control_call *call);

/* The object that `moontail status --json` prints. */
void host_status(struct json_writer *json);
