-- One row: the sum of the checksums of the webhooks, which also reveals one that has gone.
CREATE TABLE feed_webhooks_total (total INTEGER NOT NULL);
INSERT INTO feed_webhooks_total
SELECT coalesce(sum(checksum(id, feed, settings) >> 32), 0) FROM feed_webhooks;
