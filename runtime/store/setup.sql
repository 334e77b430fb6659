-- What a Postgres store has before any migration. It is the body of a PL/pgSQL block.
IF to_regclass('moontail_state_lease') IS NOT NULL THEN
    RETURN;
END IF;

-- One row. term.h explains it.
CREATE TABLE moontail_state_lease (
    id integer PRIMARY KEY DEFAULT floor(random() * 2e9),
    epoch integer NOT NULL DEFAULT 0,
    expires_at timestamptz NOT NULL DEFAULT '-infinity',
    holder text NOT NULL DEFAULT '',
    address text NOT NULL DEFAULT '',       -- the holder, for people
    unreachable integer NOT NULL DEFAULT 0, -- how many of its sources it cannot connect to
    successor text,                         -- a standby that can connect to more
    namespace text,                         -- NULL until a host has used the store
    is_incomplete boolean NOT NULL DEFAULT false -- while `state copy` fills it
);
INSERT INTO moontail_state_lease DEFAULT VALUES;

-- Each journal's tables are named by the hash of its source's id.
CREATE TABLE moontail_state_journals (id text PRIMARY KEY, prefix text NOT NULL);

CREATE FUNCTION moontail_state_drop_journals() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    journal_table regclass;
BEGIN
    FOR journal_table IN
        SELECT oid FROM pg_class JOIN moontail_state_journals ON starts_with(relname, prefix)
        WHERE relkind = 'r' AND pg_table_is_visible(oid)
    LOOP
        EXECUTE format('DROP TABLE %s', journal_table);
    END LOOP;
    DELETE FROM moontail_state_journals;
END $$;

CREATE FUNCTION moontail_state_server_start() RETURNS bigint
LANGUAGE sql STABLE AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint $$;

-- Begins each write. A new leader raises the epoch first, and then ends the sessions that hold the
-- lock of an earlier one. So a transaction either sees the new epoch here, or is found by its lock.
-- A term also ends with its server's run, since a promoted replica may lack the last commits.
CREATE FUNCTION moontail_state_fence(store_id bigint, own_epoch bigint, server_start bigint)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(store_id::integer, own_epoch::integer);
    IF NOT EXISTS (SELECT FROM moontail_state_lease WHERE id = store_id AND epoch = own_epoch) THEN
        RAISE 'another host has taken the lease' USING ERRCODE = 'MT001';
    ELSIF server_start <> moontail_state_server_start() THEN
        RAISE 'its server has restarted or was replaced' USING ERRCODE = 'MT001';
    END IF;
END $$;

-- checksum() gives the same number as in sqlite.c, so that rows can be copied between back ends.
CREATE FUNCTION moontail_state_varint(value bigint) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    encoded bytea := '';
BEGIN
    WHILE value & -128 <> 0 LOOP
        encoded := encoded || set_byte('\x00', 0, (value & 127 | 128)::integer);
        value := (value >> 7) & x'01ffffffffffffff'::bigint;
    END LOOP;
    RETURN encoded || set_byte('\x00', 0, value::integer);
END $$;

CREATE FUNCTION moontail_state_field(value bigint) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF value IS NULL THEN
        RETURN '\x05';
    END IF;
    RETURN '\x01' || moontail_state_varint((value << 1) # (value >> 63));
END $$;

CREATE FUNCTION moontail_state_field(value bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN coalesce('\x04' || moontail_state_varint(length(value)) || value, '\x05');
END $$;

CREATE FUNCTION moontail_state_field(value text) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN coalesce('\x03' || moontail_state_varint(length(value)) || convert_to(value, 'LATIN1'),
                    '\x05');
END $$;

-- FNV-1a, whose prime is 2^40 + 435, in two halves because a product must not overflow.
CREATE FUNCTION moontail_state_checksum(fields bytea) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    high bigint := 3421674724;
    low bigint := 2216829733;
BEGIN
    FOR i IN 0 .. length(fields) - 1 LOOP
        low := low # get_byte(fields, i);
        high := (high * 435 + (low << 8) + (low * 435 >> 32)) & 4294967295;
        low := low * 435 & 4294967295;
    END LOOP;
    RETURN (high << 32) | low;
END $$;

CREATE FUNCTION moontail_state_json_array(a text, b text) RETURNS text
LANGUAGE sql STABLE AS $$ SELECT array_to_json(ARRAY[a, b])::text $$;
