-- Every blob is a zstd frame with a checksum; format.c has the layouts.

-- One row: what the writer has stored. It changes in the same commit as the chunks.
CREATE TABLE state (id INTEGER PRIMARY KEY CHECK (id = 1), data BLOB NOT NULL);

-- Chunks past the state's head belong to a transaction that has not committed.
CREATE TABLE chunks (
    last_sequence INTEGER PRIMARY KEY,
    last_position INTEGER NOT NULL,
    last_time INTEGER NOT NULL, -- the latest commit time so far, so it never falls
    stored_time INTEGER NOT NULL,
    data BLOB NOT NULL
);

-- Each version of each table, in force from `sequence`.
CREATE TABLE relations (
    id INTEGER PRIMARY KEY,
    sequence INTEGER NOT NULL,
    name TEXT NOT NULL,
    data BLOB -- NULL when the table was dropped
);

-- One row: the last chunk that retention removed.
CREATE TABLE pruned (last_sequence INTEGER NOT NULL, last_time INTEGER NOT NULL);
INSERT INTO pruned VALUES (0, 0);
