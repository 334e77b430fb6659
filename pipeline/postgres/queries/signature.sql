-- A short text that changes with anything that a look at the catalog would see. The catalogs are summed
-- through age(), which needs no cast to text; its dependence on the present is taken out again.
, tables AS MATERIALIZED (
    SELECT oid, relkind, age(xmin) AS age FROM pg_class
    WHERE relkind IN ('r', 'p', 'c') AND relpersistence <> 't' AND oid >= 16384
), ages(catalog, count, sum) AS (
    SELECT 1, count(*), sum(age) FROM tables
    UNION ALL
    SELECT 2, count(*), sum(age(xmin)) FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
    UNION ALL
    SELECT 3, count(*), sum(age(xmin)) FROM pg_attribute
    WHERE attrelid = ANY (ARRAY(SELECT oid FROM tables WHERE relkind = 'c'))
    UNION ALL
    SELECT 4, count(*), sum(age(xmin)) FROM pg_index
    WHERE (indisprimary OR indisreplident) AND indrelid IN (SELECT oid FROM tables)
    UNION ALL
    SELECT 5, count(*), sum(age(xmin)) FROM pg_inherits WHERE inhrelid IN (SELECT oid FROM tables)
    UNION ALL
    SELECT 6, count(*), sum(age(xmin)) FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0
    UNION ALL
    SELECT 7, count(*), sum(age(xmin)) FROM pg_enum
    UNION ALL
    SELECT 8, count(*), sum(age(xmin)) FROM pg_publication
    UNION ALL
    SELECT 9, count(*), sum(oid::int8) + count(*) * age('3'::xid) FROM pg_publication_rel
    UNION ALL
    SELECT 10, count(*), sum(oid::int8) + count(*) * age('3'::xid) FROM pg_publication_namespace
)
SELECT string_agg(count || ':' || (coalesce(sum::int8 - count * age('3'::xid), 0) & 4294967295), ' ' ORDER BY catalog)
    || (SELECT md5(string_agg(oid || nspname, ' ' ORDER BY oid)) FROM pg_namespace WHERE nspname !~ '^pg_')
FROM ages
