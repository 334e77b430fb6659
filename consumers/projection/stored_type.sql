-- The type in which an output keeps values of type $1, or no row if that is $1 itself. A column of one of the
-- application's own types would make its DROP TYPE fail, so a domain gives way to its base type and any other to text.
WITH RECURSIVE own AS NOT MATERIALIZED (
    SELECT * FROM pg_type
    WHERE oid >= 16384
      AND NOT EXISTS (SELECT FROM pg_depend
                      WHERE classid = 'pg_type'::regclass AND objid IN (pg_type.oid, typelem) AND deptype = 'e')
), layer(type, modifier, arrays, depth) AS (
    SELECT $1::text::regtype::oid, -1, 0, 0
    UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, typtypmod, arrays + (typtype <> 'd')::int, depth + 1
    FROM layer JOIN own ON own.oid = layer.type WHERE typtype = 'd' OR typcategory = 'A'
)
SELECT CASE WHEN arrays + (base.typcategory = 'A')::int > 1 THEN 'text'
            ELSE CASE WHEN own.oid IS NULL THEN format_type(type, modifier) ELSE 'text' END || repeat('[]', arrays)
       END AS type,
       depth = 0 AND base.typtype = 'e' AS is_enum
FROM (SELECT * FROM layer ORDER BY depth DESC LIMIT 1) innermost
JOIN pg_type base ON base.oid = type
LEFT JOIN own ON own.oid = type
WHERE depth > 0 OR own.oid IS NOT NULL
