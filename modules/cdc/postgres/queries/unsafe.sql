-- The tables that cannot be published, or only at the cost of the application's own UPDATE and
-- DELETE: the OID, the cause with its fix, and the statement that applies that fix, if one does.
, judged AS (
    SELECT root, name, relkind, relpersistence, relreplident, identity = '{}' AS has_none,
        EXISTS (SELECT FROM pg_index WHERE indrelid = leaves.oid AND indisprimary) AS has_key,
        EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = leaves.oid AND attname = ANY (identity)
                AND (attgenerated = 'v' OR attgenerated = 's' AND relreplident <> 'f'
                    AND current_setting('server_version_num')::int < 180000)
        ) AS has_generated,
        format('ALTER TABLE %s REPLICA IDENTITY FULL', name) AS make_full
    FROM leaves
)
SELECT root, name || CASE
        WHEN relkind NOT IN ('r', 'p') THEN ' is a view or a foreign table, and has no changes of its own. '
            || 'Capture the tables under it'
        WHEN relpersistence <> 'p' THEN format(' is not logged. Run ALTER TABLE %s SET LOGGED', name)
        WHEN has_generated AND relreplident = 'f' THEN ' has a virtual generated column in its replica identity, '
            || 'so its UPDATE and DELETE fail while it is published. Give it a primary key and REPLICA IDENTITY DEFAULT'
        WHEN has_generated THEN ' has a generated column in its key, which Postgres does not send. Run ' || make_full
        ELSE CASE
                WHEN relreplident = 'n' THEN ' has REPLICA IDENTITY NOTHING'
                WHEN relreplident = 'i' THEN ' has lost the index of its replica identity'
                WHEN has_key THEN ' has a deferrable primary key, which is no replica identity'
                ELSE ' has no primary key'
            END || ', so its UPDATE and DELETE fail while it is published. '
            || CASE WHEN has_key THEN 'Run ' ELSE 'Add a primary key, or run ' END || make_full
    END,
    CASE WHEN relkind IN ('r', 'p') AND relpersistence = 'p' AND relreplident <> 'f' THEN make_full END
FROM judged
WHERE relkind NOT IN ('r', 'p') OR relpersistence <> 'p' OR has_generated OR has_none AND relreplident <> 'f'
ORDER BY name
