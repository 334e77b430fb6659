-- This is all that a busy database pays between migrations, so it reads no column but xmin. It gives
-- NULL if a catalog has a row that the snapshot $2 may not have shown, and otherwise some counts, which
-- change when rows go.
, horizon AS (
    SELECT age(xid(pg_snapshot_xmin($2::text::pg_snapshot))) AS age
), written(xmin) AS (
    SELECT xmin FROM pg_attribute UNION ALL SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_index
    UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_type UNION ALL SELECT xmin FROM pg_enum
    UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_publication
    UNION ALL SELECT xmin FROM pg_publication_rel UNION ALL SELECT xmin FROM pg_publication_namespace
)
SELECT CASE WHEN (SELECT count(*) FROM written WHERE age(xmin) <= (SELECT age FROM horizon) AND age(xmin) >= 0) = 0
    THEN concat_ws(' ', (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_namespace),
        (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_publication_rel),
        (SELECT count(*) FROM pg_publication_namespace)) END
