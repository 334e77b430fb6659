-- The last schema event that the subscription's tables reflect.
ALTER TABLE subscriptions ADD COLUMN schema_sequence INTEGER NOT NULL DEFAULT 0;
-- Whether subscription_tables lists every table that the consumer has been given.
ALTER TABLE subscriptions ADD COLUMN lists_tables INTEGER NOT NULL DEFAULT 0;
-- A JSON list: the items past the checkpoint that were skipped.
ALTER TABLE subscriptions ADD COLUMN skipped_events TEXT;
-- The journal's epoch at the checkpoint.
ALTER TABLE subscriptions ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN checksum INTEGER;

-- Where nothing is acked, these two columns hold the last change that was delivered.
UPDATE subscriptions SET acked_sequence = iif(delivered_at, sequence, 0), acked_part = 0
WHERE kind <> 'pull';

UPDATE subscriptions SET checksum = checksum(
    id, owner, kind, source, settings, error, snapshot_tables, skipped_rows, skipped_events,
    snapshot, state, placed, lists_tables, journal, epoch, sequence, part, floor, acked_sequence,
    acked_part, schema_sequence, failures, rounds, attempts, created_at, updated_at, delivered_at);

CREATE TABLE subscription_tables (
    subscription TEXT NOT NULL,
    name TEXT NOT NULL,
    record BLOB NOT NULL,   -- plan_store.c has the layout
    checksum INTEGER NOT NULL,
    PRIMARY KEY (subscription, name)
) WITHOUT ROWID;
