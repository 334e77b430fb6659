-- Inside a snapshot that has locked the tables: one that is no longer stored as the snapshot saw it.
-- The functions read the catalog as it is now, and `leaves` as it was.
, now AS (
    SELECT root, relid::oid AS oid FROM unnest($1) root, pg_partition_tree(root) WHERE isleaf AND relid <> root
)
SELECT name FROM leaves WHERE relkind <> 'p' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)
UNION ALL
SELECT root::regclass::text FROM now FULL JOIN (SELECT root, oid, name FROM leaves WHERE oid <> root) was USING (root, oid)
WHERE now.oid IS NULL OR was.oid IS NULL
UNION ALL
SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = ANY ($1) AND to_regclass(format('%I.%I', nspname, relname)) IS DISTINCT FROM c.oid
LIMIT 1
