-- The columns of the tables, in order of OID; a table with none has one row, with a NULL name. With
-- a publication in $2, only the columns that it sends.
, carried AS (
    SELECT root, attname, count(*) AS leaf_count FROM leaves, unnest(identity) attname GROUP BY 1, 2
), totals AS (
    SELECT root, count(*) AS leaf_count, sum(greatest(reltuples, 0))::int8 AS row_count FROM leaves GROUP BY 1
)
SELECT c.oid, nspname, relname, relkind = 'p',
    filter IS NOT NULL, row_count, cardinality(key), NOT indimmediate,
    a.attname, attnum, atttypid, atttypmod, format_type(atttypid, atttypmod), attnotnull,
    array_position(key, attnum), carried.leaf_count = totals.leaf_count, attgenerated <> '',
    attnotnull AND (
        SELECT pg_get_expr(adbin, 0) ~ '^([a-z0-9_.]+[(].*[)]|CURRENT_[A-Z]+)$'
        FROM pg_attrdef WHERE adrelid = c.oid AND adnum = attnum AND attgenerated = '')
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN totals ON totals.root = c.oid
LEFT JOIN published ON published.root = c.oid
LEFT JOIN LATERAL (
    SELECT (indkey::int2[])[0:indnkeyatts - 1] AS key, indimmediate FROM pg_index
    WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1
) chosen ON true
LEFT JOIN attributes a ON attrelid = c.oid AND is_sent
LEFT JOIN carried ON carried.root = c.oid AND carried.attname = a.attname
WHERE c.oid = ANY ($1)
ORDER BY c.oid, attnum
