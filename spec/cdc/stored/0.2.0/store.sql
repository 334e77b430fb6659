SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.moontail_state_checksum(fields bytea) RETURNS bigint
    LANGUAGE plpgsql IMMUTABLE
    AS $$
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
CREATE FUNCTION public.moontail_state_drop_journals() RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION public.moontail_state_fence(store_id bigint, own_epoch bigint, server_start bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(store_id::integer, own_epoch::integer);
    IF NOT EXISTS (SELECT FROM moontail_state_lease WHERE id = store_id AND epoch = own_epoch) THEN
        RAISE 'another host has taken the lease' USING ERRCODE = 'MT001';
    ELSIF server_start <> moontail_state_server_start() THEN
        RAISE 'its server has restarted or was replaced' USING ERRCODE = 'MT001';
    END IF;
END $$;
CREATE FUNCTION public.moontail_state_field(value bytea) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    RETURN coalesce('\x04' || moontail_state_varint(length(value)) || value, '\x05');
END $$;
CREATE FUNCTION public.moontail_state_field(value bigint) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF value IS NULL THEN
        RETURN '\x05';
    END IF;
    RETURN '\x01' || moontail_state_varint((value << 1) # (value >> 63));
END $$;
CREATE FUNCTION public.moontail_state_field(value text) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    RETURN coalesce('\x03' || moontail_state_varint(length(value)) || convert_to(value, 'LATIN1'),
                    '\x05');
END $$;
CREATE FUNCTION public.moontail_state_json_array(a text, b text) RETURNS text
    LANGUAGE sql STABLE
    AS $$ SELECT array_to_json(ARRAY[a, b])::text $$;
CREATE FUNCTION public.moontail_state_server_start() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint $$;
CREATE FUNCTION public.moontail_state_varint(value bigint) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    encoded bytea := '';
BEGIN
    WHILE value & -128 <> 0 LOOP
        encoded := encoded || set_byte('\x00', 0, (value & 127 | 128)::integer);
        value := (value >> 7) & x'01ffffffffffffff'::bigint;
    END LOOP;
    RETURN encoded || set_byte('\x00', 0, value::integer);
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.moontail_state_54e3d8225f202460_chunks (
    last_sequence bigint NOT NULL,
    last_position bigint NOT NULL,
    last_time bigint NOT NULL,
    stored_time bigint NOT NULL,
    data bytea NOT NULL,
    checksum bigint
);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_chunks ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE public.moontail_state_54e3d8225f202460_clock (
    "time" bigint NOT NULL,
    wall bigint NOT NULL,
    uptime bigint NOT NULL,
    checksum bigint
);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_clock REPLICA IDENTITY FULL;
CREATE TABLE public.moontail_state_54e3d8225f202460_epochs (
    data bytea NOT NULL,
    checksum bigint NOT NULL
);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_epochs REPLICA IDENTITY FULL;
CREATE TABLE public.moontail_state_54e3d8225f202460_fingerprints (
    table_id bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.moontail_state_54e3d8225f202460_migrations (
    name text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.moontail_state_54e3d8225f202460_pruned (
    last_sequence bigint NOT NULL,
    last_time bigint NOT NULL,
    checksum bigint
);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_pruned REPLICA IDENTITY FULL;
CREATE TABLE public.moontail_state_54e3d8225f202460_relations (
    id bigint NOT NULL,
    sequence bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    data bytea
);
CREATE TABLE public.moontail_state_54e3d8225f202460_state (
    id bigint NOT NULL,
    data bytea NOT NULL,
    CONSTRAINT moontail_state_54e3d8225f202460_state_id_check CHECK ((id = 1))
);
CREATE TABLE public.moontail_state_54e3d8225f202460_totals (
    relations bigint NOT NULL,
    fingerprints bigint NOT NULL
);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_totals REPLICA IDENTITY FULL;
CREATE TABLE public.moontail_state_feed_webhooks (
    id text NOT NULL COLLATE pg_catalog."C",
    feed text NOT NULL COLLATE pg_catalog."C",
    settings text NOT NULL COLLATE pg_catalog."C",
    rowid bigint NOT NULL
);
ALTER TABLE public.moontail_state_feed_webhooks ALTER COLUMN rowid ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.moontail_state_feed_webhooks_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.moontail_state_feed_webhooks_total (
    total bigint NOT NULL
);
ALTER TABLE ONLY public.moontail_state_feed_webhooks_total REPLICA IDENTITY FULL;
CREATE TABLE public.moontail_state_journals (
    id text NOT NULL,
    prefix text NOT NULL
);
CREATE TABLE public.moontail_state_lease (
    id integer DEFAULT floor((random() * ('2000000000'::numeric)::double precision)) NOT NULL,
    epoch integer DEFAULT 0 NOT NULL,
    expires_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    holder text DEFAULT ''::text NOT NULL,
    address text DEFAULT ''::text NOT NULL,
    unreachable integer DEFAULT 0 NOT NULL,
    successor text,
    namespace text,
    is_incomplete boolean DEFAULT false NOT NULL
);
CREATE TABLE public.moontail_state_migrations (
    name text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.moontail_state_subscription_audit (
    number bigint NOT NULL,
    subscription text NOT NULL COLLATE pg_catalog."C",
    expires_at bigint,
    record text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.moontail_state_subscription_deliveries (
    subscription text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    expires_at bigint NOT NULL,
    record bytea NOT NULL,
    has_failure bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.moontail_state_subscription_letters (
    subscription text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    record bytea NOT NULL,
    checksum bigint NOT NULL
);
CREATE TABLE public.moontail_state_subscription_tables (
    subscription text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    record bytea NOT NULL,
    checksum bigint NOT NULL
);
CREATE TABLE public.moontail_state_subscriptions (
    id text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    settings text COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C",
    snapshot_tables text COLLATE pg_catalog."C",
    skipped_rows text COLLATE pg_catalog."C",
    snapshot bigint NOT NULL,
    state bigint NOT NULL,
    placed bigint NOT NULL,
    journal bigint NOT NULL,
    sequence bigint NOT NULL,
    part bigint NOT NULL,
    floor bigint NOT NULL,
    acked_sequence bigint NOT NULL,
    acked_part bigint NOT NULL,
    failures bigint NOT NULL,
    rounds bigint NOT NULL,
    attempts bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    delivered_at bigint NOT NULL,
    schema_sequence bigint DEFAULT 0 NOT NULL,
    lists_tables bigint DEFAULT 0 NOT NULL,
    skipped_events text COLLATE pg_catalog."C",
    epoch bigint DEFAULT 0 NOT NULL,
    checksum bigint
);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (1, 2, 1799075079006000, 1799075079048728, '\x28b52ffd2423190100800200e09c91f0f98fb206000020010b05020703726564080200ff01010101000000046ffd14f4', 7070018928350161748);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (2, 3, 1799075079020000, 1799075079062648, '\x28b52ffd2423190100800300c0f792f0f98fb206000020010b05040703726564080200ff020101010000000453b0a2bb', 2837565376052489311);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (3, 4, 1799075079037629, 1799075079078606, '\x28b52ffd2419c90000800400fa8a95f0f98fb2060000150201030120010200000005ad60ee8d', 404646115034927681);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (4, 5, 1799075079055000, 1799075079097331, '\x28b52ffd2423190100800500b09a97f0f98fb206000020020b05060703726564080200ff040101020000000404623974', -5453842671174456011);
INSERT INTO public.moontail_state_54e3d8225f202460_clock VALUES (1799075079000066, 1799075078959752, 18885167672, 1683530032974135842);
INSERT INTO public.moontail_state_54e3d8225f202460_epochs VALUES ('\x009ac0f5d004', -3368246123607872438);
INSERT INTO public.moontail_state_54e3d8225f202460_fingerprints VALUES (4013203442189179, '\x01027e3b46e10c84b62003ddedb40c9a29219f');
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/001_journal.sql', '88bf174b22fdb998efbd15442a53b8410e3783800e55158536e6485778c85a65');
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/002_checks.postgres.sql', '2eb2a76a288c82fa4448841d31072f982e8c45dbd0394a17432e24117cee07d2');
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/003_relation_names.sql', '13fa03fe25a049e05dc8e3486113a79be27ea117a241c0922f23e47fb0c21f53');
INSERT INTO public.moontail_state_54e3d8225f202460_pruned VALUES (0, 0, -5967779167358731635);
INSERT INTO public.moontail_state_54e3d8225f202460_relations VALUES (1, 0, '["main","t"]', '\x28b52ffd245291020001ff1afb86d5eccbbf90070100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d005445585400010000007069637475726500424c4f4200010000004ae45916');
INSERT INTO public.moontail_state_54e3d8225f202460_relations VALUES (2, 3, '["main","t"]', '\x28b52ffd245081020002ff1afb86d5eccbbf90070100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d0054455854000100000070686f746f00424c4f420001000000df79d1d2');
INSERT INTO public.moontail_state_54e3d8225f202460_state VALUES (1, '\x28b52ffd2469490300b1f3feca0804b09a97f0f98fb20606547b2276657273696f6e223a312c22736571223a352c2274696d655f7573223a313739393037353037393035353030302c22736368656d615f76657273696f6e223a33362c226861735f73756d73223a747275657d0000000000b4c8fce3');
INSERT INTO public.moontail_state_54e3d8225f202460_totals VALUES (-3424580043, -1329428822);
INSERT INTO public.moontail_state_feed_webhooks OVERRIDING SYSTEM VALUE VALUES ('wh_af3fb738da12455a8fc9bb4b', 'app:feed', '{"site":"eu","updated_at":"2027-01-04T15:04:38.989Z","secret":"whsec-stored","created_at":"2027-01-04T15:04:38.989Z","headers":{},"url":"https://example.com/hook","name":"hook"}', 1);
INSERT INTO public.moontail_state_feed_webhooks_total VALUES (1511656500);
INSERT INTO public.moontail_state_journals VALUES ('app:src', 'moontail_state_54e3d8225f202460_');
INSERT INTO public.moontail_state_lease VALUES (22834886, 1, '-infinity', '', 'vm, process 14120', 0, NULL, 'app', false);
INSERT INTO public.moontail_state_migrations VALUES ('consumers/feed/migrations/001_webhooks.sql', 'e472e6827302ed6516d30840c82a297c735f945c83161ebb08d5d403fe4b8429');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/feed/migrations/002_checksum.postgres.sql', 'bd6df9e29888fa75837d63bff28b7c5cbe29b25aa12898706a4ea9a43a92b12e');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/001_subscriptions.sql', '6cd49cc91ad597f030c19d8478831b52130b44a20f56ce83a050c1a4203f4aa5');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/002_backfills.postgres.sql', 'f85ce044a7480f84c24bcf2764665b63756ba3f0aa85618ca900babefd499346');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/003_dead_letters.sql', '8f08340d0281cfe88e9388bfed9240deb598c1dab01964906cfabf7e4beaa1e4');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/004_failed_deliveries.sql', '3b9184634394b8f6fef8dffc5b3be81ad702dea7491ec15013890fa948930ac0');
INSERT INTO public.moontail_state_subscription_audit VALUES (1, 'ext:to_lite', 1799679878974294, '{"subscription":"ext:to_lite","action":"create","actor":"host","detail":null,"createdAt":"2027-01-04T15:04:38.974Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (2, 'ext:to_pg', 1799679878974786, '{"subscription":"ext:to_pg","action":"create","actor":"host","detail":null,"createdAt":"2027-01-04T15:04:38.974Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (3, 'ext:picky', 1799679878974790, '{"subscription":"ext:picky","action":"create","actor":"host","detail":null,"createdAt":"2027-01-04T15:04:38.974Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (4, 'projection:totals', 1799679878982872, '{"subscription":"projection:totals","action":"create","actor":"host","detail":null,"createdAt":"2027-01-04T15:04:38.982Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (5, 'sub_4c811191942ceb5968c93267', 1799679878987605, '{"subscription":"sub_4c811191942ceb5968c93267","action":"create","actor":"api_key:key","detail":null,"createdAt":"2027-01-04T15:04:38.987Z"}');
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:picky', 9, 1799679879058000, '\x8088b2a00202c28dd993dc6801010000002838393566623962316530303030303034613164363031612d30303030303030303030303030303031280000021a01010000270132280001197069636b792e6c75613a323a206e6f74207468697320726f770202010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f770204010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77020a010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f770210010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f770220010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77020601010000270134280000020201010001270132280001197069636b792e6c75613a323a206e6f74207468697320726f77', 1);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:to_lite', 4, 1799679879060000, '\x8088b2a00202c48dd993dc6801010002002838393566623962316530303030303034613164363031612d30303030303030303030303030303031280000021a01010001270132280000022601010004270133280000022401010003270134280000', 0);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:to_pg', 4, 1799679879060000, '\x8088b2a00202c88dd993dc6801010004002838393566623962316530303030303034613164363031612d30303030303030303030303030303031280000021801010002270132280000022a01010007270133280000021e01010003270134280000', 0);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('projection:totals', 4, 1799679879061000, '\x8088b2a00202c28dd993dc6801010001002838393566623962316530303030303034613164363031612d30303030303030303030303030303031280000021e01010002270132280000023c01010010270133280000020e01010004270134280000', 0);
INSERT INTO public.moontail_state_subscription_letters VALUES ('ext:picky', 1, '\x51ff1afb86d5eccbbf90070100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d005445585400010000007069637475726500424c4f4200010000000102001b800300c0f792f0f98fb206000020010b05040703726564080200ff0207e8d597f0f98fb206197069636b792e6c75613a323a206e6f74207468697320726f77', -4835858383066991671);
INSERT INTO public.moontail_state_subscription_tables VALUES ('ext:to_lite', 'main.t', '\xfb86d5eccbbf900700000000000000', 9153890695332508578);
INSERT INTO public.moontail_state_subscription_tables VALUES ('ext:to_pg', 'main.t', '\xfb86d5eccbbf900700000000000000', 1253644390811640911);
INSERT INTO public.moontail_state_subscription_tables VALUES ('projection:totals', '', '\x7b226170706c696564223a7b2234303133323033343432313839313739223a7b22636f6c756d6e223a5b227465616d225d2c226e616d65223a226d61696e2e74227d7d2c226d6973736564223a7b7d2c226b6e6f776e223a7b2234303133323033343432313839313739223a7b22636f6c756d6e73223a5b5d2c2272756c65223a226d61696e2e74222c226e616d6573223a5b226964222c227465616d222c2270686f746f225d7d7d7d', -4106752462468240601);
INSERT INTO public.moontail_state_subscription_tables VALUES ('projection:totals', 'main.t', '\xfb86d5eccbbf900700000000000000', 4587922377742000635);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:to_lite', 'app:to_lite', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 2304752049, 4, 0, 0, 4, 0, 0, 0, 4, 1799075078974296, 1799075078974296, 1799075079060411, 3, 1, NULL, 1243439130, -2639521961236026060);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:to_pg', 'app:to_pg', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 2304752049, 4, 0, 0, 4, 0, 0, 0, 4, 1799075078974787, 1799075078974787, 1799075079060849, 3, 1, NULL, 1243439130, -1582434872287686021);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:picky', 'app:picky', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 2304752049, 4, 0, 0, 4, 0, 0, 0, 9, 1799075078974791, 1799075078974791, 1799075079057763, 3, 0, NULL, 1243439130, 7975777321045170601);
INSERT INTO public.moontail_state_subscriptions VALUES ('projection:totals', 'app:totals', 'projection', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 2304752049, 4, 0, 0, 4, 0, 0, 0, 4, 1799075078982874, 1799075078982874, 1799075079061690, 0, 0, NULL, 1243439130, 5239978297740362686);
INSERT INTO public.moontail_state_subscriptions VALUES ('sub_4c811191942ceb5968c93267', 'app:feed', 'pull', 'app:src', '{"site":"eu","name":"reader","operations":[],"start":"oldest","collections":[],"payload_mode":"reference","kind":"pull","refresh":false}', NULL, NULL, NULL, 0, 0, 1, 2304752049, 1, 0, 0, 1, 0, 0, 0, 0, 1799075078987606, 1799075079017889, 1799075079017889, 3, 0, NULL, 1243439130, -23274366425559091);
SELECT pg_catalog.setval('public.moontail_state_feed_webhooks_rowid_seq', 1, true);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_chunks
    ADD CONSTRAINT moontail_state_54e3d8225f202460_chunks_pkey PRIMARY KEY (last_sequence);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_fingerprints
    ADD CONSTRAINT moontail_state_54e3d8225f202460_fingerprints_pkey PRIMARY KEY (table_id);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_migrations
    ADD CONSTRAINT moontail_state_54e3d8225f202460_migrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_relations
    ADD CONSTRAINT moontail_state_54e3d8225f202460_relations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.moontail_state_54e3d8225f202460_state
    ADD CONSTRAINT moontail_state_54e3d8225f202460_state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.moontail_state_feed_webhooks
    ADD CONSTRAINT moontail_state_feed_webhooks_id_key UNIQUE (id);
ALTER TABLE ONLY public.moontail_state_feed_webhooks
    ADD CONSTRAINT moontail_state_feed_webhooks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.moontail_state_journals
    ADD CONSTRAINT moontail_state_journals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.moontail_state_lease
    ADD CONSTRAINT moontail_state_lease_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.moontail_state_migrations
    ADD CONSTRAINT moontail_state_migrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.moontail_state_subscription_audit
    ADD CONSTRAINT moontail_state_subscription_audit_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.moontail_state_subscription_deliveries
    ADD CONSTRAINT moontail_state_subscription_deliveries_pkey PRIMARY KEY (subscription, number);
ALTER TABLE ONLY public.moontail_state_subscription_letters
    ADD CONSTRAINT moontail_state_subscription_letters_pkey PRIMARY KEY (subscription, number);
ALTER TABLE ONLY public.moontail_state_subscription_tables
    ADD CONSTRAINT moontail_state_subscription_tables_pkey PRIMARY KEY (subscription, name);
ALTER TABLE ONLY public.moontail_state_subscriptions
    ADD CONSTRAINT moontail_state_subscriptions_id_key UNIQUE (id);
ALTER TABLE ONLY public.moontail_state_subscriptions
    ADD CONSTRAINT moontail_state_subscriptions_pkey PRIMARY KEY (id);
CREATE INDEX moontail_state_54e3d8225f202460_relations_by_name ON public.moontail_state_54e3d8225f202460_relations USING btree (name);
