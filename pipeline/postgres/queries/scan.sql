-- How to scan the table named $1, whose primary key has the columns $2 and the types $3. With $4,
-- the scan has a user's condition. There is a row for each of those types, or one if there are none.
SELECT c.oid, relkind = 'p',
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate),
    -- An extension keeps the operators that order its types in its own schema.
    concat_ws(', ', CASE WHEN $4 THEN (SELECT reset_val FROM pg_settings WHERE name = 'search_path') END, (
        SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ') FROM pg_opclass
        WHERE opcintype = ANY ($3::oid[]) AND opcdefault AND opcnamespace <> 'pg_catalog'::regnamespace)),
    ARRAY(SELECT attcollation FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ($2::int2[]) ORDER BY attnum),
    format_type(type, -1)
FROM pg_class c LEFT JOIN unnest($3::oid[]) WITH ORDINALITY key(type, place) ON true
WHERE c.oid = $1::text::regclass
ORDER BY place
