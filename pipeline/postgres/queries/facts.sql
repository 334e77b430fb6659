-- The facts of each table in order of OID, as fingerprint.h describes them. An unchanged table gives the same text.
, within(type, part) AS (
    SELECT DISTINCT atttypid, atttypid FROM attributes WHERE atttypid >= 16384
    UNION
    SELECT type, next FROM within JOIN pg_type t ON t.oid = part, LATERAL (
        VALUES (typbasetype), (typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) inside(next)
    WHERE next >= 16384
), labels AS MATERIALIZED (
    -- A composite's fields are part of each value's text, just as an enum's labels are.
    SELECT type, json_object_agg(key, label ORDER BY key) AS labels
    FROM within JOIN pg_type t ON t.oid = part, LATERAL (
        SELECT oid, enumlabel::text FROM pg_enum WHERE enumtypid = part
        UNION ALL
        SELECT typrelid, string_agg(attnum::text, ' ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0) found(key, label)
    GROUP BY type
), defaulted AS (
    SELECT DISTINCT root, attname FROM tree JOIN pg_attribute ON attrelid = oid AND attnum > 0 WHERE atthasmissing
), columns AS (
    SELECT attrelid AS root, json_agg(json_build_object(
        'name', CASE WHEN is_sent THEN a.attname END, 'xmin', version::text::int8,
        'missing', CASE WHEN defaulted.root IS NOT NULL THEN true END, 'labels', labels) ORDER BY attnum) AS columns
    FROM attributes a LEFT JOIN labels ON type = atttypid
    LEFT JOIN defaulted ON defaulted.root = attrelid AND defaulted.attname = a.attname
    GROUP BY attrelid
), parts AS (
    SELECT root, json_object_agg(oid, json_build_object(
        'parent', nullif(nullif(parent, root), 0)::text, 'link', link, 'file', relfilenode::int8, 'toast', reltoastrelid::int8,
        'xmin', CASE WHEN oid <> root THEN c.xmin::text::int8 END,
        -- ATTACH rewrites every column's row in pg_attribute; PARTITION OF leaves them as created.
        'born', oid <> root AND EXISTS (
            SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
            WHERE attrelid = c.oid AND own.attnum > 0 AND system.attnum = -1
                AND own.xmin = system.xmin AND own.cmin = system.cmin)) ORDER BY oid) AS parts
    FROM tree JOIN pg_class c USING (oid) GROUP BY root
)
SELECT json_strip_nulls(json_build_object(
    'publication', (SELECT oid::int8 FROM publication), 'version', (SELECT version::text::int8 FROM publication),
    'sends_truncate', (SELECT pubtruncate FROM publication), 'routes', routes, 'filter', md5(filter),
    'key', key.oid::int8, 'key_is_original', key.xmin = system.xmin,
    'columns', coalesce(columns, '[]'), 'parts', parts,
    -- TRUNCATE numbers a table's file and then its index's. A rewrite spends OIDs on types between the two.
    'emptied_by', (
        SELECT c.xmin::text::int8 FROM pg_index JOIN pg_class index ON index.oid = indexrelid
        WHERE indrelid = c.oid AND index.relfilenode::int8 = c.relfilenode::int8 + 1)))
FROM parts JOIN pg_class c ON c.oid = root LEFT JOIN columns USING (root) LEFT JOIN published USING (root)
LEFT JOIN pg_constraint key ON conrelid = root AND contype = 'p'
LEFT JOIN pg_attribute system ON attrelid = conrelid AND attnum = -1
ORDER BY root
