-- What is wrong with the replica identity of the table named $1, or of its partitions, for the
-- routing column $2. A table that this database lacks gives no row.
SELECT format('the replica identity of %s lacks the routing column %I, so deletes and moves cannot '
              'be routed; run ALTER TABLE %1$s REPLICA IDENTITY FULL', part.name, $2::text) AS problem
FROM pg_class root
JOIN pg_namespace space ON space.oid = root.relnamespace,
LATERAL (SELECT c.oid, c.relreplident, format('%s.%I', c.relnamespace::regnamespace, c.relname) AS name
         FROM pg_class c
         WHERE c.oid = root.oid OR c.oid IN (SELECT relid FROM pg_partition_tree(root.oid))) part
JOIN pg_attribute routing ON routing.attrelid = part.oid AND routing.attname = $2::text
WHERE root.relkind IN ('r', 'p')
  AND (lower($1) = lower(space.nspname || '.' || root.relname)
       OR lower($1) = lower(root.relname) AND pg_table_is_visible(root.oid))
  AND part.relreplident <> 'f'
  AND NOT EXISTS (SELECT FROM pg_index i
                  WHERE i.indrelid = part.oid
                    AND routing.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
                    AND CASE part.relreplident WHEN 'd' THEN i.indisprimary
                                               WHEN 'i' THEN i.indisreplident END)
