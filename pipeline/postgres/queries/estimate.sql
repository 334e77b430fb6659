-- Roughly how many rows each table has. $1 lists their quoted names, as JSON. It takes no lock.
WITH RECURSIVE tree(place, oid) AS (
    SELECT place, to_regclass(name)::oid FROM json_array_elements_text($1::json) WITH ORDINALITY listed(name, place)
    UNION ALL
    SELECT place, inhrelid FROM tree
    JOIN pg_class parent ON parent.oid = tree.oid AND parent.relkind = 'p'
    JOIN pg_inherits ON inhparent = tree.oid
)
SELECT sum(greatest(reltuples::int8, pg_stat_get_live_tuples(oid))) FILTER (WHERE relkind <> 'p')
FROM tree LEFT JOIN pg_class USING (oid) GROUP BY place ORDER BY place
