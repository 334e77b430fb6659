-- The parents among the tables $1 that have a child by inheritance which is not among them, with that child.
SELECT inhparent::regclass, format('%s.%s', nspname, relname)
FROM pg_inherits
JOIN pg_class child ON child.oid = inhrelid AND child.relpersistence <> 't' AND NOT child.relispartition
JOIN pg_namespace space ON space.oid = child.relnamespace
WHERE inhparent = ANY ($1::oid[]) AND inhrelid <> ALL ($1::oid[])
ORDER BY 1, 2
