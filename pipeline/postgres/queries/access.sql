-- The rights that this role lacks, each with its fix and whether that is BYPASSRLS: to read the
-- tables in a snapshot and, unless $2 is empty, to put them into the publication of that name.
SELECT * FROM (
    SELECT CASE
        WHEN NOT has_schema_privilege(relnamespace, 'USAGE')
            THEN format('the role cannot read %s. Run GRANT USAGE ON SCHEMA %s TO %I',
                oid::regclass, relnamespace::regnamespace, current_user)
        WHEN NOT has_any_column_privilege(oid, 'SELECT')
            THEN format('the role cannot read %1$s. Run GRANT SELECT ON %1$s TO %2$I', oid::regclass, current_user)
        WHEN row_security_active(oid)
            THEN format('row-level security hides rows of %s from the role. Run ALTER ROLE %I BYPASSRLS',
                oid::regclass, current_user)
    END AS problem, row_security_active(oid)
    FROM pg_class WHERE oid = ANY ($1)
    UNION ALL
    SELECT format('the role cannot set up the publication %s, for which it must own it and the tables. '
        || 'Have a DBA run the script that `moontail check --sql` prints', $2::text), false
    WHERE $2 <> '' AND NOT (
        coalesce((SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = $2),
            has_database_privilege(current_database(), 'CREATE'))
        AND NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY ($1) AND NOT pg_has_role(relowner, 'USAGE')))
) found WHERE problem IS NOT NULL
