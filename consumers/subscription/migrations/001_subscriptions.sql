-- Times are microseconds since 1970.
CREATE TABLE subscriptions (
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT,            -- NULL for an input, which keeps the checkpoint itself
    settings TEXT,
    error TEXT,
    snapshot_tables TEXT,   -- a JSON list; NULL for all
    skipped_rows TEXT,      -- a JSON list of digests: the rows left out of the snapshot that is due
    snapshot INTEGER NOT NULL,
    state INTEGER NOT NULL,
    placed INTEGER NOT NULL,
    journal INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    part INTEGER NOT NULL,
    floor INTEGER NOT NULL,
    acked_sequence INTEGER NOT NULL,
    acked_part INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    rounds INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    delivered_at INTEGER NOT NULL
);

CREATE TABLE subscription_deliveries (
    subscription TEXT NOT NULL,
    number INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    record TEXT NOT NULL,   -- JSON
    PRIMARY KEY (subscription, number)
) WITHOUT ROWID;

CREATE TABLE subscription_audit (
    number INTEGER PRIMARY KEY,
    subscription TEXT NOT NULL,
    expires_at INTEGER,     -- NULL for a record that holds a skipped event, which stays
    record TEXT NOT NULL    -- JSON
);
