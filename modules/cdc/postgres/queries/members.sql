-- What stores the captured rows now, against $2, this query's last answer. The first row has the
-- new answer. Each other row has a change that the stream does not tell of: a warning, unless a table
-- is merely new, and for a whole table its schema, name, OID and fate.
, now AS (
    SELECT root, nspname::text AS schema, relname::text AS "table", leaves.oid AS leaf,
        CASE WHEN leaves.oid <> root THEN name END AS partition,
        CASE WHEN leaves.oid <> root THEN leaves.relfilenode END AS file
    FROM leaves JOIN pg_class c ON c.oid = root JOIN pg_namespace n ON n.oid = relnamespace
), was AS (
    SELECT * FROM json_to_recordset($2::json)
        AS (root oid, schema text, "table" text, leaf oid, partition text, file oid)
), lost AS (
    SELECT DISTINCT root, schema, "table", (
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = schema AND relname = "table"::name) AS successor
    FROM was WHERE (root, schema, "table") NOT IN (SELECT root, schema, "table" FROM now)
), partitions AS (
    SELECT root, leaf, coalesce(now.partition, was.partition) AS name, was.file AS old_file, now.file AS new_file,
        -- TRUNCATE of the whole table is an event, and a rewrite of it changes no row.
        count(*) OVER table_of > 1 AND bool_and(was.file <> now.file) OVER table_of AS all_rewritten
    FROM was FULL JOIN now USING (root, leaf)
    WHERE leaf <> root AND root IN (SELECT root FROM was INTERSECT SELECT root FROM now)
    WINDOW table_of AS (PARTITION BY root)
), news(message, schema, "table", root, fate) AS (
    SELECT format('%s.%s ', schema, "table") || CASE
            WHEN successor = root THEN 'is no longer captured: it left the publication or `tables`'
            WHEN successor IS NOT NULL THEN 'was replaced by a new table of that name; no event tells of the old '
                || 'rows going, or of rows written before the new table was published'
            ELSE coalesce((
                SELECT format('was renamed to %I.%I', nspname, relname)
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = root), 'was dropped')
        END, schema, "table", root, CASE WHEN successor IS NULL THEN 'gone' ELSE 'left' END
    FROM lost
    UNION ALL
    SELECT DISTINCT NULL, schema, "table", root,
        CASE WHEN (schema, "table") IN (SELECT schema, "table" FROM was) THEN 'successor' ELSE 'new' END
    FROM now WHERE root NOT IN (SELECT root FROM was)
    UNION ALL
    SELECT format('the partition %s of %s ', name, root::regclass) || CASE
            WHEN old_file IS NULL THEN 'was attached; no event tells of the rows that it already had'
            WHEN new_file IS NULL THEN 'was detached or dropped; no event tells of its rows going'
            ELSE 'was truncated or rewritten; no event tells of a TRUNCATE of one partition'
        END, NULL, NULL, NULL, NULL
    FROM partitions
    WHERE CASE
        -- ATTACH rewrites every column's row in pg_attribute; PARTITION OF leaves them as created.
        WHEN old_file IS NULL THEN NOT EXISTS (
            SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
            WHERE attrelid = leaf AND own.attnum > 0 AND system.attnum = -1
                AND own.xmin = system.xmin AND own.cmin = system.cmin) AND pg_relation_size(leaf) > 0
        ELSE new_file IS NULL OR old_file <> new_file AND NOT all_rewritten
    END
)
SELECT * FROM (
    SELECT coalesce(json_strip_nulls(json_agg(now ORDER BY root, leaf)), '[]')::text, NULL, NULL, NULL::oid, NULL,
        0 AS place
    FROM now
    UNION ALL
    SELECT *, 1 FROM news
) answer ORDER BY place
