-- A query of a table also reads its children by inheritance, whose changes come under their own
-- names. This gives a problem for each such child that $1, the projection's `tables`, leaves out.
WITH listed AS (
    SELECT c.oid
    FROM json_object_keys($1::json) name, pg_class c
    JOIN pg_namespace space ON space.oid = c.relnamespace
    WHERE c.relkind = 'r' AND (c.relhassubclass OR c.oid IN (SELECT inhrelid FROM pg_inherits))
      AND (lower(name) = lower(space.nspname || '.' || c.relname) OR lower(name) = lower(c.relname))
)
SELECT format('%s shows the rows of its child by inheritance %s, whose changes would be missed; '
              'add the child to the projection''s `tables`', inhparent::regclass, inhrelid::regclass) AS problem
FROM pg_inherits
JOIN pg_class child ON child.oid = inhrelid AND child.relpersistence <> 't'
WHERE inhparent IN (TABLE listed) AND inhrelid NOT IN (TABLE listed)
ORDER BY 1
