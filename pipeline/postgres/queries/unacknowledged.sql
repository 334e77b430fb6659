-- The transactions that may have committed, and be waiting for a synchronous standby. They still
-- hold their locks, which any role can see. Only a privileged role sees what a session waits for.
WITH locks AS MATERIALIZED (
    SELECT * FROM pg_locks WHERE current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()
)
SELECT own.transactionid FROM locks own LEFT JOIN pg_stat_activity session USING (pid)
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
    AND (state LIKE 'idle%' OR wait_event <> 'SyncRep') IS NOT TRUE
    AND own.virtualtransaction IN (
        SELECT virtualtransaction FROM locks
        WHERE locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND ARRAY[relation, pg_partition_root(relation)::oid] && ARRAY(
                SELECT relid FROM pg_publication, pg_get_publication_tables(pubname::text) WHERE pubname = $1))
