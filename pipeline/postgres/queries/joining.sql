-- For one table that has just come into the publication: the open transactions that may have written
-- to it before that, and whether it is empty. It locks the table for a moment.
, locks AS MATERIALIZED (
    SELECT * FROM pg_locks
)
SELECT (
    SELECT json_agg(DISTINCT own.transactionid::text::int8) FROM locks own JOIN locks writing USING (virtualtransaction)
    WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
        AND writing.mode = 'RowExclusiveLock' AND writing.relation IN (SELECT oid FROM tree)
        AND writing.database = (SELECT oid FROM pg_database WHERE datname = current_database())
), (SELECT sum(pg_relation_size(oid)) = 0 FROM leaves)
