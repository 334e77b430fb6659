-- In Postgres this is only ever applied to a new journal. A table without a key needs a replica
-- identity, or a publication of all tables would forbid its updates. Chunks are compressed already.
ALTER TABLE chunks ADD COLUMN checksum INTEGER, ALTER COLUMN data SET STORAGE EXTERNAL;
ALTER TABLE pruned ADD COLUMN checksum INTEGER, REPLICA IDENTITY FULL;
UPDATE pruned SET checksum = checksum(last_sequence, last_time);

CREATE TABLE fingerprints (table_id INTEGER PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE totals (relations INTEGER NOT NULL, fingerprints INTEGER NOT NULL);
ALTER TABLE totals REPLICA IDENTITY FULL;
INSERT INTO totals VALUES (0, 0);

CREATE TABLE epochs (data BLOB NOT NULL, checksum INTEGER NOT NULL);
ALTER TABLE epochs REPLICA IDENTITY FULL;
INSERT INTO epochs VALUES (x'', checksum(x''));

CREATE TABLE clock (
    time INTEGER NOT NULL,
    wall INTEGER NOT NULL,
    uptime INTEGER NOT NULL,
    checksum INTEGER
);
ALTER TABLE clock REPLICA IDENTITY FULL;
INSERT INTO clock
SELECT now, now, 1::bigint << 62, checksum(now, now, 1::bigint << 62)
FROM (SELECT (date_part('epoch', now()) * 1e6)::bigint AS now) AS present;
