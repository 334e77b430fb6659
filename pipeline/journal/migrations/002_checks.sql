-- Checksums for what lies outside the blobs. Chunks from before this migration have none, since
-- adding one would rewrite the whole file.
ALTER TABLE chunks ADD COLUMN checksum INTEGER;
ALTER TABLE pruned ADD COLUMN checksum INTEGER;
UPDATE pruned SET checksum = checksum(last_sequence, last_time);

-- What a driver last saw of each table in its database's catalog.
CREATE TABLE fingerprints (table_id INTEGER PRIMARY KEY, data BLOB NOT NULL);

-- One row: the sum of the checksums of each table's rows, which also reveals a row that has gone.
CREATE TABLE totals (relations INTEGER NOT NULL, fingerprints INTEGER NOT NULL);
INSERT INTO totals
SELECT coalesce(sum(checksum(id, sequence, name, data) >> 32), 0), 0 FROM relations;

-- One row: the epochs that cursors name; run.c has the layout.
CREATE TABLE epochs (data BLOB NOT NULL, checksum INTEGER NOT NULL);
INSERT INTO epochs VALUES (x'', checksum(x''));

-- One row: the journal's own clock, which `chunks.stored_time` is read from, with the wall clock and
-- the machine's uptime at the same moment. It takes over from the wall time of the newest chunk.
CREATE TABLE clock (
    time INTEGER NOT NULL,
    wall INTEGER NOT NULL,
    uptime INTEGER NOT NULL,
    checksum INTEGER
);
INSERT INTO clock
SELECT min(now, coalesce((SELECT stored_time FROM chunks ORDER BY last_sequence DESC LIMIT 1), now)),
       now, 1 << 62, NULL
FROM (SELECT (unixepoch() + 1) * 1000000 AS now);
UPDATE clock SET checksum = checksum(time, wall, uptime);
