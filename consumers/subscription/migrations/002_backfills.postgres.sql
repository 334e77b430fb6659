-- In Postgres this is only ever applied to a new store.
ALTER TABLE subscriptions
    ADD PRIMARY KEY (id),
    ADD COLUMN schema_sequence INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN lists_tables INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN skipped_events TEXT,
    ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0,
    ADD COLUMN checksum INTEGER;

-- Attempts are stored as blobs, which SQLite allows in a column of text.
ALTER TABLE subscription_deliveries ALTER COLUMN record TYPE BLOB USING x'';

CREATE TABLE subscription_tables (
    subscription TEXT NOT NULL,
    name TEXT NOT NULL,
    record BLOB NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (subscription, name)
);
