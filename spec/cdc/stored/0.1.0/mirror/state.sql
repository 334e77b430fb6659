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
INSERT INTO subscriptions VALUES('ext:mirror','app:mirror','sink','app:src',NULL,NULL,NULL,NULL,0,0,1,3918324634,3,0,0,0,0,0,0,3,1798912315201865,1798912315201865,1798912319898272);
CREATE TABLE subscription_deliveries (
    subscription TEXT NOT NULL,
    number INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    record TEXT NOT NULL,   -- JSON
    PRIMARY KEY (subscription, number)
) WITHOUT ROWID;
INSERT INTO subscription_deliveries VALUES('ext:mirror',1,1799517115262664,'{"id":"1","eventIdFrom":"e98ce39as00066419e9880a4c-0000000000000001","eventIdTo":"e98ce39as00066419e9880a4c-0000000000000003","eventCount":3,"attempt":1,"status":"success","httpStatus":null,"errorMessage":null,"durationMs":7,"createdAt":"2027-01-02T17:51:55.262Z"}');
INSERT INTO subscription_deliveries VALUES('ext:mirror',2,1799517116163204,'{"id":"2","eventIdFrom":"e98ce39a-0000000000000001","eventIdTo":"e98ce39a-0000000000000001","eventCount":1,"attempt":1,"status":"success","httpStatus":null,"errorMessage":null,"durationMs":3,"createdAt":"2027-01-02T17:51:56.163Z"}');
INSERT INTO subscription_deliveries VALUES('ext:mirror',3,1799517119898265,'{"id":"3","eventIdFrom":"e98ce39a-0000000000000003","eventIdTo":"e98ce39a-0000000000000003","eventCount":1,"attempt":1,"status":"success","httpStatus":null,"errorMessage":null,"durationMs":15,"createdAt":"2027-01-02T17:51:59.898Z"}');
CREATE TABLE subscription_audit (
    number INTEGER PRIMARY KEY,
    subscription TEXT NOT NULL,
    expires_at INTEGER,     -- NULL for a record that holds a skipped event, which stays
    record TEXT NOT NULL    -- JSON
);
INSERT INTO subscription_audit VALUES(1,'ext:mirror',1799517115201824,'{"subscription":"ext:mirror","action":"create","actor":"host","detail":null,"createdAt":"2027-01-02T17:51:55.201Z"}');
COMMIT;
