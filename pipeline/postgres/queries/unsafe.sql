-- The tables that cannot be published, or only at the cost of the application's own UPDATE and
-- DELETE, in order of OID: the OID, the cause with its fix, and the statement that applies that fix,
-- if one does.
, judged AS (
    SELECT root, name, relkind, relpersistence, relreplident, identity, identity = '{}' AS has_none,
        EXISTS (SELECT FROM pg_index WHERE indrelid = leaves.oid AND indisprimary) AS has_key,
        EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = leaves.oid AND attname = ANY (identity)
                AND (attgenerated = 'v' OR attgenerated = 's' AND relreplident <> 'f'
                    AND current_setting('server_version_num')::int < 180000)
        ) AS has_generated,
        format('ALTER TABLE %s REPLICA IDENTITY FULL', name) AS make_full
    FROM leaves
    -- Most tables are plainly safe, and finding each one's identity would be most of what a migration costs.
    WHERE NOT (relkind = 'r' AND relpersistence = 'p' AND relreplident = 'd'
        AND oid IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indisvalid AND indimmediate)
        AND oid NOT IN (SELECT attrelid FROM pg_attribute WHERE attgenerated <> '')
        AND root NOT IN (SELECT root FROM published WHERE attnums IS NOT NULL OR filter IS NOT NULL))
), causes(root, name, cause, statement) AS (
    SELECT root, name, CASE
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
    UNION ALL
    SELECT root, name, format(' has %s, so its UPDATE and DELETE fail while the publication %I has it. %s',
        cause, $2::text, fix), NULL
    FROM judged JOIN published USING (root), LATERAL (
        SELECT 'a column list and REPLICA IDENTITY FULL', 'Publish it without the list'
        WHERE attnums IS NOT NULL AND relreplident = 'f'
        UNION ALL
        SELECT CASE
                WHEN NOT is_identity THEN format('a row filter on %I, which is outside its replica identity', attname)
                WHEN attnums IS NOT NULL THEN format('a column list without %I, of its replica identity', attname)
                ELSE format('the generated column %I in its replica identity, which is not sent', attname)
            END, CASE
                WHEN NOT is_identity THEN 'Change the filter, or run ' || make_full
                WHEN attnums IS NOT NULL THEN 'Add that column to the list'
                ELSE format('Run ALTER PUBLICATION %I SET (publish_generated_columns = stored)', $2::text)
            END
        FROM pg_attribute, LATERAL (
            SELECT attname = ANY (identity), coalesce(strpos(filter, ':varattno ' || attnum || ' ') > 0, false)
        ) found(is_identity, is_filtered)
        WHERE attrelid = root AND attnum > 0 AND CASE
            WHEN NOT is_identity THEN is_filtered
            WHEN attnums IS NOT NULL THEN attnum <> ALL (attnums) AND relreplident <> 'f'
            ELSE attgenerated = 's' AND current_setting('server_version_num')::int >= 180000
                AND NOT (SELECT sends_generated FROM publication)
        END
    ) faults(cause, fix)
)
SELECT root, name || cause, statement FROM causes ORDER BY root, name
