-- In Postgres this is only ever applied to a new store. Webhooks are listed in the order of SQLite's
-- rowid, which is that of their creation.
ALTER TABLE feed_webhooks ADD PRIMARY KEY (id), ADD COLUMN rowid INTEGER GENERATED ALWAYS AS IDENTITY;

CREATE TABLE feed_webhooks_total (total INTEGER NOT NULL);
ALTER TABLE feed_webhooks_total REPLICA IDENTITY FULL;
INSERT INTO feed_webhooks_total VALUES (0);
