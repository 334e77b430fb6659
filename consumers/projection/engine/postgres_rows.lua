-- The half of the Postgres dialect that walks, sweeps, watches and alters tables.
---@type fun(name: string): any
local import = ...
local sql = require("sql")
local text = import("text") ---@type projection.Text

local postgres = { list_values = "unnest($3::text[]) listed(value)", id_type = 'text COLLATE "C"' }

-- The lock timeout is below Postgres's default deadlock_timeout, so in a deadlock with a migration it is this
-- transaction that fails. With `is_own`, the planner is also made to use indexes: a table that has just grown has no
-- statistics, and a plan that read all of it for each page would take quadratic time.
function postgres.limit_lock_waits(tx, is_own)
    local plans = "; SET LOCAL enable_seqscan = @; SET LOCAL enable_bitmapscan = @; SET LOCAL enable_sort = @"
    plans = is_own == nil and "" or plans:gsub("@", is_own and "off" or "DEFAULT")
    assert(tx:execute("SET LOCAL jit = off; SET LOCAL lock_timeout = '400ms'" .. plans))
end

-- A table without a key is read by blocks, so a rewrite of any part of it makes a new version. A part's first file is
-- named after its OID. Those files are left out, or each new partition would start the pass again.
local ORDER = [[
    WITH RECURSIVE family(oid) AS (SELECT $1::text::regclass::oid
                                   UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
    key AS (SELECT attname::text, concat_ws(' ', attrelid, attnum, atttypid, attcollation) AS version, place
            FROM pg_index, unnest((indkey::int2[])[:indnkeyatts - 1]) WITH ORDINALITY part(number, place), pg_attribute
            WHERE indrelid = $1::text::regclass AND indisprimary AND attrelid = indrelid AND attnum = number)
    SELECT ARRAY(SELECT attname FROM key ORDER BY place) AS key,
           coalesce((SELECT string_agg(version, ',' ORDER BY place) FROM key),
                    (SELECT md5(string_agg(concat(oid, ' ', relfilenode), ',' ORDER BY oid))
                     FROM pg_class JOIN family USING (oid) WHERE oid = $1::text::regclass OR relfilenode <> oid))
               AS version,
           (SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class JOIN family USING (oid)
            WHERE NOT EXISTS (TABLE key) HAVING bool_and(relkind IN ('r', 'p'))) AS blocks]]

-- The lock comes first, so that no rewrite moves the rows between this and their reading.
function postgres.row_order(tx, quoted)
    assert(tx:execute("SELECT FROM " .. quoted .. " LIMIT 0"))
    return assert(tx:query(ORDER, { quoted }))[1]
end

function postgres.write_clock(tx)
    return assert(tx:query("SELECT pg_current_xact_id()::xid::text AS xid"))[1].xid
end

local DIGEST = "hashtextextended(moontail_row::text, 0)::text"

-- A row was written since the transaction `since` if its xmin is no older than that. A frozen row keeps its xmin, which
-- after two billion transactions seems to lie in the future, so an xmin that is far ahead counts as old.
function postgres.row_facts(_, _, since)
    return ("age(moontail_row.xmin) NOT BETWEEN -1000000 AND age('%d'::xid)"):format(tonumber(since)), DIGEST
end

function postgres.shadow(tx, output, name)
    local shadow = "pg_temp." .. sql.quote_ident(name)
    assert(tx:execute(("CREATE TABLE %s (LIKE %s INCLUDING ALL)"):format(shadow, output)))
    return ("SELECT %s AS digest FROM %s moontail_row"):format(DIGEST, shadow)
end

local WATCH = [[
    SET LOCAL moontail.sum = 0;
    CREATE FUNCTION pg_temp.moontail_watch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM set_config('moontail.sum', (current_setting('moontail.sum')::numeric
                                            + coalesce(hashtextextended(NEW::text, 0), 0)
                                            - coalesce(hashtextextended(OLD::text, 0), 0))::text, true);
        RETURN NULL;
    END $$;
    CREATE TRIGGER moontail_watch AFTER INSERT OR UPDATE OR DELETE ON {output}
        FOR EACH ROW EXECUTE FUNCTION pg_temp.moontail_watch()]]

-- A trigger keeps a running sum of the changes to the output. A role that may not create one reads the whole output for
-- each digest instead.
function postgres.watch(tx, output)
    local query = "SELECT sum(hashtextextended(moontail_row::text, 0)) AS digest FROM " .. output .. " moontail_row"
    if assert(tx:query("SELECT has_table_privilege($1, 'TRIGGER') AS may", { output }))[1].may then
        assert(tx:execute(text.fill(WATCH, { output = output })))
        query = "SELECT current_setting('moontail.sum') AS digest"
    end
    return query
end

function postgres.columns(tx, quoted)
    return assert(tx:query(
        [[SELECT attname AS name, format_type(atttypid, atttypmod) AS type FROM pg_attribute
          WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum]],
        { quoted }
    ))
end

return postgres
