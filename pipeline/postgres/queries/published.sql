-- The tables under whose names the publication sends changes. Unlike pg_publication_tables, this
-- obeys the transaction's snapshot and takes no lock.
, named AS (
    SELECT prrelid AS oid FROM pg_publication_rel WHERE prpubid = (SELECT oid FROM publication)
    UNION
    SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND oid >= 16384 AND (
        (SELECT puballtables FROM publication) OR relnamespace IN (
            SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = (SELECT oid FROM publication)))
), reached(oid, is_below) AS (
    SELECT oid, false FROM named
    UNION
    SELECT inhrelid, true FROM reached
    JOIN pg_class parent ON parent.oid = reached.oid AND parent.relkind = 'p'
    JOIN pg_inherits ON inhparent = reached.oid
)
SELECT c.oid, nspname, relname
FROM (SELECT oid, bool_or(is_below) AS is_below FROM reached GROUP BY oid) found
JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
WHERE CASE WHEN (SELECT pubviaroot FROM publication) THEN NOT is_below ELSE relkind = 'r' END
