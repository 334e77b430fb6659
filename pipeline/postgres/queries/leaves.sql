-- Goes before each of the other queries. $1 lists tables by OID; `leaves` has what stores their
-- rows, which is a table itself or its partitions. It reads only the catalog, and so takes no lock.
WITH RECURSIVE tree(root, oid, parent, link) AS (
    SELECT oid, oid, 0::oid, '' FROM unnest($1::oid[]) oid
    UNION ALL
    -- A partition's link differs once it, or one above it, has been detached and attached again.
    SELECT root, inhrelid, inhparent, link || '/' || pg_inherits.xmin FROM tree
    JOIN pg_class parent ON parent.oid = tree.oid AND parent.relkind = 'p'
    JOIN pg_inherits ON inhparent = tree.oid
), leaves AS (
    SELECT root, c.oid, format('%I.%I', nspname, relname) AS name, relkind, relpersistence,
        relfilenode, reltuples, relreplident,
        -- The columns that its old rows carry.
        ARRAY(
            SELECT attname FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (relreplident = 'f' OR attnum = ANY (
                SELECT unnest((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index
                WHERE indrelid = c.oid AND indisvalid AND indimmediate
                    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
        ) AS identity
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    -- A partitioned table stands for itself while nothing under it, at any depth, can store a row.
    WHERE relkind <> 'p' OR c.oid = root AND root NOT IN (
        SELECT root FROM tree JOIN pg_class USING (oid) WHERE relkind <> 'p')
)
