-- The tables that have a child by inheritance which is not among them: the OID, and the problem with its fix, as in
-- unsafe.sql.
SELECT inhparent, format('%I.%I shows the rows of its child by inheritance %I.%I, which is not captured. '
        || 'Capture the child too; its changes come under its own name',
    parent_schema.nspname, parent.relname, child_schema.nspname, child.relname), NULL
FROM pg_inherits
JOIN pg_class parent ON parent.oid = inhparent AND parent.relkind = 'r'
JOIN pg_namespace parent_schema ON parent_schema.oid = parent.relnamespace
JOIN pg_class child ON child.oid = inhrelid AND child.relpersistence <> 't'
JOIN pg_namespace child_schema ON child_schema.oid = child.relnamespace
WHERE inhparent = ANY ($1) AND NOT inhrelid = ANY ($1)
ORDER BY 1, 2
