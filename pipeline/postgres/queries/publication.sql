-- Follows leaves.sql for a query whose $2 names a publication. `published` has the tables that it
-- sends: by which routes, and with which column list and row filter. A route is named after rows of
-- the catalog, so one that was removed and put back has another name.
, publication AS MATERIALIZED (
    SELECT oid, xmin AS version, puballtables, pubviaroot, pubtruncate,
        coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS sends_generated
    FROM pg_publication p WHERE pubname = $2::text
), lineage(root, oid, link) AS (
    SELECT oid, oid, '' FROM unnest($1::oid[]) oid
    UNION ALL
    SELECT root, inhparent, link || '/' || pg_inherits.xmin FROM lineage
    JOIN pg_class c ON c.oid = lineage.oid AND relispartition
    JOIN pg_inherits ON inhrelid = lineage.oid
), routes(root, route, attnums, filter) AS (
    SELECT root, 'table ' || r.oid || link, CASE WHEN link = '' THEN prattrs::int2[]::text END,
        CASE WHEN link = '' THEN prqual::text END
    FROM lineage JOIN pg_publication_rel r ON prrelid = lineage.oid AND prpubid = (SELECT oid FROM publication)
    UNION ALL
    SELECT root, 'schema ' || n.oid || ' ' || d.xmin || link, NULL, ''
    FROM lineage JOIN pg_class c USING (oid)
    JOIN pg_publication_namespace n ON pnnspid = relnamespace AND pnpubid = (SELECT oid FROM publication)
    JOIN pg_depend d ON classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass
    UNION ALL
    SELECT oid, 'all', NULL, '' FROM unnest($1::oid[]) oid WHERE (SELECT puballtables FROM publication)
), published AS MATERIALIZED (
    -- A route that has no filters overrides the table's own.
    SELECT root, array_agg(route ORDER BY route) AS routes, min(attnums)::int2[] AS attnums,
        nullif(min(filter), '') AS filter
    FROM routes GROUP BY root
), attributes AS NOT MATERIALIZED (
    SELECT a.*, a.xmin AS version, NOT attisdropped AND ($2::text = '' OR coalesce(attnum = ANY (attnums),
        attgenerated = '' OR attgenerated = 's' AND (SELECT sends_generated FROM publication), false)) AS is_sent
    FROM unnest($1::oid[]) listed JOIN pg_attribute a ON attrelid = listed AND attnum > 0
    LEFT JOIN published ON root = listed
)
