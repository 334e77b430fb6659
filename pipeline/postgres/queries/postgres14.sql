-- Follows leaves.sql on Postgres 14, and stands in for what its publications lack.
, pg_publication_rel AS NOT MATERIALIZED (
    SELECT *, xmin, NULL::pg_node_tree AS prqual, NULL::int2vector AS prattrs FROM pg_catalog.pg_publication_rel
), pg_publication_namespace AS (
    SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid, NULL::xid AS xmin WHERE false
)
