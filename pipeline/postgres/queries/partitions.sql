-- For the partitions of one table that store rows: the OID and link, whether it is empty, and the rows
-- that it can hold, as a condition in SQL and as a table change's bounds. Only those in $2, and those
-- under a default partition, whose condition depends on its siblings. It locks each for a moment.
, levels(leaf, oid) AS (
    SELECT oid, oid FROM leaves WHERE oid <> root
    UNION ALL
    SELECT leaf, parent FROM levels JOIN tree USING (oid) WHERE parent <> root
), limits AS (
    SELECT leaf, attname, bound, partstrat, type::regtype::text AS type,
        partnatts = 1 AND opcdefault AND coalesce(collisdeterministic, true) AS is_plain
    FROM levels JOIN tree USING (oid) JOIN pg_class c USING (oid) CROSS JOIN pg_get_expr(relpartbound, 0) bound
    JOIN pg_partitioned_table ON partrelid = parent
    JOIN pg_opclass class ON class.oid = partclass[0]
    LEFT JOIN pg_collation ON pg_collation.oid = partcollation[0]
    LEFT JOIN (SELECT attrelid, attnum, attname, atttypid AS type FROM pg_attribute) a
        ON attrelid = parent AND attnum = partattrs[0]
), literals AS (
    SELECT leaf, limits.attname, partstrat, bound, place, CASE
        WHEN token[1] IN ('MINVALUE', 'MAXVALUE') THEN 'null'
        WHEN token[1] = 'NULL' THEN NULL
        WHEN type IN ('smallint', 'integer', 'bigint', 'boolean') THEN bare::json
        WHEN type IN ('text', 'character varying', 'uuid') AND partstrat = 'l' THEN to_json(bare)
        WHEN type = 'date' AND bare ~ '^\d{4}-\d\d-\d\d$' THEN to_json(bare)
        WHEN type LIKE 'timestamp%' AND partstrat = 'r' AND bare ~ '^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d([+]00)?$'
            THEN to_json(replace(replace(bare, ' ', 'T'), '+00', '+00:00'))
        END AS value
    FROM limits LEFT JOIN LATERAL regexp_matches(bound, $$'(?:[^']|'')*'|-?[0-9.]+|true|false|NULL|M..VALUE$$, 'g')
        WITH ORDINALITY matched(token, place) ON is_plain AND partstrat <> 'h',
        replace(regexp_replace(token[1], '^''(.*)''$', '\1'), $$''$$, $$'$$) bare
), conditions AS (
    SELECT leaf, CASE WHEN bool_or(value IS NULL) THEN NULL
        WHEN partstrat = 'l' THEN json_build_object('column', attname, 'values', json_agg(value ORDER BY place))
        ELSE json_strip_nulls(json_build_object('column', attname,
            'from', json_agg(value ORDER BY place) -> 0, 'to', json_agg(value ORDER BY place) -> 1)) END AS condition
    FROM literals GROUP BY leaf, attname, partstrat, bound
)
SELECT oid, link, pg_relation_size(oid) = 0, pg_get_partition_constraintdef(oid), bounds
FROM tree JOIN (
    -- Bounds that are open at both ends say nothing of a NULL, which the partition cannot hold.
    SELECT leaf AS oid, CASE WHEN bool_and(condition IS NOT NULL AND condition::jsonb - 'column' <> '{}')
        THEN json_agg(condition) END AS bounds
    FROM conditions GROUP BY leaf
) described USING (oid)
WHERE oid = ANY ($2::text::oid[]) OR oid IN (SELECT leaf FROM limits WHERE bound = 'DEFAULT')
