PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE moontail_migrations (name TEXT PRIMARY KEY, hash TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO moontail_migrations VALUES('modules/feed/migrations/001_webhooks.sql','e472e6827302ed6516d30840c82a297c735f945c83161ebb08d5d403fe4b8429');
INSERT INTO moontail_migrations VALUES('modules/subscription/migrations/001_subscriptions.sql','6cd49cc91ad597f030c19d8478831b52130b44a20f56ce83a050c1a4203f4aa5');
CREATE TABLE feed_webhooks (
    id TEXT NOT NULL UNIQUE,
    feed TEXT NOT NULL,     -- the entry's id
    settings TEXT NOT NULL  -- JSON: site, name, url, secret, headers, created_at, updated_at
);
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
INSERT INTO subscriptions VALUES('ext:out','app:out','sink','app:src',NULL,NULL,NULL,NULL,0,0,1,3235502260,1,0,0,0,0,0,0,1,1798890573182147,1798890573182147,1798890573858486);
CREATE TABLE subscription_deliveries (
    subscription TEXT NOT NULL,
    number INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    record TEXT NOT NULL,   -- JSON
    PRIMARY KEY (subscription, number)
) WITHOUT ROWID;
INSERT INTO subscription_deliveries VALUES('ext:out',1,1799495373858456,'{"id":"1","eventIdFrom":"c0d9d8b4-0000000000000001","eventIdTo":"c0d9d8b4-0000000000000001","eventCount":1,"attempt":1,"status":"success","httpStatus":null,"errorMessage":null,"durationMs":0,"createdAt":"2027-01-02T11:49:33.858Z"}');
CREATE TABLE subscription_audit (
    number INTEGER PRIMARY KEY,
    subscription TEXT NOT NULL,
    expires_at INTEGER,     -- NULL for a record that holds a skipped event, which stays
    record TEXT NOT NULL    -- JSON
);
INSERT INTO subscription_audit VALUES(1,'ext:out',1799495373182110,'{"subscription":"ext:out","action":"create","actor":"host","detail":null,"createdAt":"2027-01-02T11:49:33.182Z"}');
COMMIT;
