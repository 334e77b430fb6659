-- For each table in order of OID, a short text that changes with anything that columns.sql or facts.sql would give
-- for it, apart from estimates. A row that is written again has a later xmin, so a count and a sum show every change.
, columns AS (
    SELECT root, count(*) || ':' || sum(a.xmin::text::int8) AS version,
        array_agg(atttypid) FILTER (WHERE atttypid >= 16384) AS types
    FROM tree JOIN pg_attribute a ON attrelid = tree.oid AND attnum > 0 GROUP BY root
), within(type) AS (
    SELECT unnest(types) FROM columns
    UNION
    SELECT next FROM within JOIN pg_type t ON t.oid = type, LATERAL (
        VALUES (typbasetype), (typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) inside(next)
    WHERE next >= 16384
), types AS MATERIALIZED (
    -- One version serves for all the types of users, so a change to any has each table that uses one read again.
    SELECT count(*) || ':' || sum(written::text::int8) AS version
    FROM within JOIN pg_type t ON t.oid = type, LATERAL (
        VALUES (t.xmin)
        UNION ALL SELECT xmin FROM pg_namespace WHERE oid = typnamespace
        UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) found(written)
), parts AS (
    SELECT root, string_agg(concat_ws(' ', c.oid, c.xmin, n.xmin, link, indexrelid, i.xmin), ' ' ORDER BY c.oid, indexrelid)
        AS version
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_index i ON indrelid = c.oid AND (indisprimary OR indisreplident)
    GROUP BY root
)
SELECT md5(concat_ws(',', (SELECT oid || ' ' || version FROM publication), routes, parts.version, columns.version,
    CASE WHEN types IS NOT NULL THEN (SELECT version FROM types) END))
FROM parts LEFT JOIN columns USING (root) LEFT JOIN published USING (root)
ORDER BY root
