#include "runtime/base/codes.h"

#include <string.h>

const struct error_code error_codes[] = {
    /* The HTTP API answers with these. */
    {"VALIDATION_ERROR", 400, "The request is malformed."},
    {"TENANT_REQUIRED", 400, "The request names no site."},
    {"RESERVED_NAME", 400, "The name has a prefix that is reserved."},
    {"WEBHOOK_SECRET_REQUIRED", 400, "The webhook has no secret."},
    {"REPLAY_OUT_OF_RETENTION", 400, "The events to replay are gone."},
    {"UNAUTHORIZED", 401, "The token is missing or not valid."},
    {"FORBIDDEN", 403, "The key may not do this."},
    {"LIMIT_EXCEEDED", 403, "The site has reached a limit."},
    {"NOT_FOUND", 404, "It does not exist, or belongs to another site."},
    {"METHOD_NOT_ALLOWED", 405, "The path takes other methods."},
    {"NAME_CONFLICT", 409, "The name is taken."},
    {"INVALID_TRANSITION", 409, "The subscription's state does not allow this."},
    {"ACK_REGRESSION", 409, "The cursor is before the last ack."},
    {"WEBHOOK_IN_USE", 409, "A subscription still uses the webhook."},
    {"CONFLICT", 409, "Something else stands in the way."},
    {"CURSOR_EXPIRED", 410, "Retention removed events; `earliestCursor` resumes after them."},
    {"GAP", 410, "Events may have been lost; `earliestCursor` resumes after them."},
    {"PAYLOAD_TOO_LARGE", 413, "The body is over the server's limit."},
    {"UNAVAILABLE", 503, "The host cannot answer now, or is a standby. Try again."},

    /* Scripts and operators may also meet these. */
    {"BAD_MANIFEST", 0, "The manifest is not valid."},
    {"BUSY_LIMIT", 0, "A script ran too long without waiting."},
    {"CLOSED", 0, "The socket is closed."},
    {"DAMAGED", 0, "A journal or the state store fails its checks."},
    {"DEADLOCK", 0, "A task would wait for a connection that it holds itself."},
    {"INCOMPLETE_SOURCE", 0, "The source leaves out some kind of change."},
    {"MASK_CHANGED", 0, "A migration may have moved a masked value."},
    {"MEMORY_LIMIT", 0, "A script reached its memory limit."},
    {"MESSAGE_TOO_LARGE", 0, "Kafka refused one message for its size."},
    {"NO_HOST", 0, "No host runs on the state directory."},
    {"OUTAGE", 0, "The destination failed, and no event is to blame."},
    {"OUTPUT_CLOSED", 0, "Nothing reads a script's output any more."},
    {"RESULT_TOO_LARGE", 0, "A query's result is over the script's memory limit."},
    {"ROW_REFUSED", 0, "A replica refused one row."},
    {"STANDBY", 0, "Another host leads."},
    {"STORE_UNREACHABLE", 0, "The database that keeps the state cannot be reached."},
    {"TABLE_REFUSED", 0, "A SQLite table cannot be captured exactly."},
    {"TRANSACTION_ENDED", 0, "The transaction was committed or rolled back."},
    {"UNKNOWN_MIGRATION", 0, "A later version of moontail wrote the store."},
    {"UNREACHABLE", 0, "An HTTP request got no connection."},
    {"USAGE", 0, "The command line is wrong."},
    {"WAL_LEVEL", 0, "Postgres's wal_level is not logical."},

    /* With these, one part of the host tells another what to try next. */
    {"BAD_CONDITION", 0, "A backfill's condition does not fit its table."},
    {"CANNOT_SPOOL", 0, "Capture must go on without streamed transactions."},
    {"CHANGE_OF_PACE", 0, "Capture must choose again between windows and a stream."},
    {"HANDED_OVER", 0, "Capture must go on under the new publication."},
    {"KAFKA_NEEDS_KEY", 0, "The topic refused a message without a key."},
    {"KAFKA_REPACK", 0, "Messages were too large together."},
    {"NO_ANSWER", 0, "Postgres is silent."},
    {"SCAN_BUSY", 0, "A range cannot be read yet."},
    {"SCAN_REORDERED", 0, "The rows are no longer in the bookmark's order."},
    {"SCAN_SLOW", 0, "Time ran out before a range's first row."},
    {"STALE_ROUTES", 0, "Capture needs a new walsender, which knows the partitions."},
    {"TABLE_MOVED", 0, "A table was altered as its snapshot began."},
    {0},
};

const struct error_code *error_code_find(const char *name) {
    for (const struct error_code *code = error_codes; name && code->name; code++)
        if (strcmp(code->name, name) == 0)
            return code;
    return NULL;
}
