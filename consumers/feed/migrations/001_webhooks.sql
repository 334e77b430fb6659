CREATE TABLE feed_webhooks (
    id TEXT NOT NULL UNIQUE,
    feed TEXT NOT NULL,     -- the entry's id
    settings TEXT NOT NULL  -- JSON: site, name, url, secret, headers, created_at, updated_at
);
