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
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (1, 2, 1798943153247000, 1798943153343586, '\x28b52ffd2423190100800200b0ccf6f9a288b206000020010b05020703726564080200ff010101010000000409ed05c9', -4909121359816484499);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (2, 3, 1798943153337000, 1798943153424177, '\x28b52ffd2423190100800300d0ca81faa288b206000020010b05040703726564080200ff020101010000000482e6b09a', 7378557422399732358);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (3, 4, 1798943153412035, 1798943153496333, '\x28b52ffd2419c9000080040086df8afaa288b2060000150201030120010200000005dea0e987', 858733521686961837);
INSERT INTO public.moontail_state_54e3d8225f202460_chunks VALUES (4, 5, 1798943153494000, 1798943153590079, '\x28b52ffd2423190100800500e0df94faa288b206000020020b05060703726564080200ff040101020000000492374546', -4435963972805025864);
INSERT INTO public.moontail_state_54e3d8225f202460_clock VALUES (1798943153000085, 1798943152925579, 2607788378, -6923843745414863618);
INSERT INTO public.moontail_state_54e3d8225f202460_epochs VALUES ('\x00e1cad28c05', -8208275087812877029);
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/001_journal.sql', '88bf174b22fdb998efbd15442a53b8410e3783800e55158536e6485778c85a65');
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/002_checks.postgres.sql', '2eb2a76a288c82fa4448841d31072f982e8c45dbd0394a17432e24117cee07d2');
INSERT INTO public.moontail_state_54e3d8225f202460_migrations VALUES ('pipeline/journal/migrations/003_relation_names.sql', '13fa03fe25a049e05dc8e3486113a79be27ea117a241c0922f23e47fb0c21f53');
INSERT INTO public.moontail_state_54e3d8225f202460_pruned VALUES (0, 0, -5967779167358731635);
INSERT INTO public.moontail_state_54e3d8225f202460_relations VALUES (1, 0, '["main","t"]', '\x28b52ffd245291020001ff1af9f8b8dcfce0d9040100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d005445585400010000007069637475726500424c4f42000100000038316b8f');
INSERT INTO public.moontail_state_54e3d8225f202460_relations VALUES (2, 3, '["main","t"]', '\x28b52ffd245081020002ff1af9f8b8dcfce0d9040100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d0054455854000100000070686f746f00424c4f420001000000decf1ce7');
INSERT INTO public.moontail_state_54e3d8225f202460_state VALUES (1, '\x28b52ffd246a5103008fd784d60204e0df94faa288b20606557b2276657273696f6e223a312c22736571223a352c2274696d655f7573223a313739383934333135333439343030302c22736368656d615f76657273696f6e223a33362c227a65726f65645f726f7773223a5b5d7d00000000000c7a4fe7');
INSERT INTO public.moontail_state_54e3d8225f202460_totals VALUES (2498693234, 0);
INSERT INTO public.moontail_state_feed_webhooks OVERRIDING SYSTEM VALUE VALUES ('wh_a8133c6ec6b52759b50a6618', 'app:feed', '{"site":"eu","name":"hook","url":"https://example.com/hook","created_at":"2027-01-03T02:25:53.127Z","secret":"whsec-stored","updated_at":"2027-01-03T02:25:53.127Z","headers":{}}', 1);
INSERT INTO public.moontail_state_feed_webhooks_total VALUES (-1105790929);
INSERT INTO public.moontail_state_journals VALUES ('app:src', 'moontail_state_54e3d8225f202460_');
INSERT INTO public.moontail_state_lease VALUES (80297007, 1, '-infinity', '', 'vm, process 22939', 0, NULL, 'app', false);
INSERT INTO public.moontail_state_migrations VALUES ('consumers/feed/migrations/001_webhooks.sql', 'e472e6827302ed6516d30840c82a297c735f945c83161ebb08d5d403fe4b8429');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/feed/migrations/002_checksum.postgres.sql', 'bd6df9e29888fa75837d63bff28b7c5cbe29b25aa12898706a4ea9a43a92b12e');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/001_subscriptions.sql', '6cd49cc91ad597f030c19d8478831b52130b44a20f56ce83a050c1a4203f4aa5');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/002_backfills.postgres.sql', 'f85ce044a7480f84c24bcf2764665b63756ba3f0aa85618ca900babefd499346');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/003_dead_letters.sql', '8f08340d0281cfe88e9388bfed9240deb598c1dab01964906cfabf7e4beaa1e4');
INSERT INTO public.moontail_state_migrations VALUES ('consumers/subscription/migrations/004_failed_deliveries.sql', '3b9184634394b8f6fef8dffc5b3be81ad702dea7491ec15013890fa948930ac0');
INSERT INTO public.moontail_state_subscription_audit VALUES (1, 'ext:to_lite', 1799547952992967, '{"subscription":"ext:to_lite","action":"create","actor":"host","detail":null,"createdAt":"2027-01-03T02:25:52.992Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (2, 'ext:to_pg', 1799547953003960, '{"subscription":"ext:to_pg","action":"create","actor":"host","detail":null,"createdAt":"2027-01-03T02:25:53.003Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (3, 'ext:picky', 1799547953003979, '{"subscription":"ext:picky","action":"create","actor":"host","detail":null,"createdAt":"2027-01-03T02:25:53.003Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (4, 'projection:totals', 1799547953046220, '{"subscription":"projection:totals","action":"create","actor":"host","detail":null,"createdAt":"2027-01-03T02:25:53.046Z"}');
INSERT INTO public.moontail_state_subscription_audit VALUES (5, 'sub_19f2ad82a3d5f53750a4c5c9', 1799547953105063, '{"subscription":"sub_19f2ad82a3d5f53750a4c5c9","action":"create","actor":"api_key:key","detail":null,"createdAt":"2027-01-03T02:25:53.105Z"}');
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:picky', 6, 1799547953370000, '\x8088b2a00202f6f1f095db6801010001002832616331326238666530303030303035313934613536312d30303030303030303030303030303031280000029e0101010000270132280001197069636b792e6c75613a323a206e6f74207468697320726f770202010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f770204010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77020a010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f770210010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77', 1);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:picky', 9, 1799547953484000, '\x8088b2a0020ed6f3f095db6801010000002832616331326238666530303030303035313934613536312d30303030303030303030303030303032280001197069636b792e6c75613a323a206e6f74207468697320726f770240010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77028201010100002800280001197069636b792e6c75613a323a206e6f74207468697320726f77', 1);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:picky', 11, 1799547953521000, '\x8088b2a00214e0f5f095db6801010000002832616331326238666530303030303035313934613536312d30303030303030303030303030303034280000020201010000270132280001197069636b792e6c75613a323a206e6f74207468697320726f77', 1);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:to_lite', 4, 1799547953523000, '\x8088b2a002028af2f095db680101000b002832616331326238666530303030303035313934613536312d30303030303030303030303030303031280000028e010101000227013228000002b6010101001727013328000002980101010002270134280000', 0);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('ext:to_pg', 4, 1799547953531000, '\x8088b2a0020286f2f095db6801010008002832616331326238666530303030303035313934613536312d303030303030303030303030303030312800000294010101000327013228000002e4010101002f27013328000002780101000b270134280000', 0);
INSERT INTO public.moontail_state_subscription_deliveries VALUES ('projection:totals', 4, 1799547953523000, '\x8088b2a002029af2f095db6801010013002832616331326238666530303030303035313934613536312d30303030303030303030303030303031280000027e0101000227013228000002b6010101001727013328000002980101010003270134280000', 0);
INSERT INTO public.moontail_state_subscription_letters VALUES ('ext:picky', 1, '\x51ff1af9f8b8dcfce0d9040100030040000200060000000300070000006d61696e007400696400494e544547455200010100007465616d005445585400010000007069637475726500424c4f4200010000000102001b800300d0ca81faa288b206000020010b05040703726564080200ff0209828c98faa288b206197069636b792e6c75613a323a206e6f74207468697320726f77', 1995775363788997506);
INSERT INTO public.moontail_state_subscription_tables VALUES ('ext:to_lite', 'main.t', '\xf9f8b8dcfce0d90400000000000000', 8748904446427457507);
INSERT INTO public.moontail_state_subscription_tables VALUES ('ext:to_pg', 'main.t', '\xf9f8b8dcfce0d90400000000000000', 5596008106634670906);
INSERT INTO public.moontail_state_subscription_tables VALUES ('projection:totals', '', '\x7b226170706c696564223a7b2232363436353537393637393234333435223a7b22636f6c756d6e223a5b227465616d225d2c226e616d65223a226d61696e2e74227d7d2c226d6973736564223a7b7d2c226b6e6f776e223a7b2232363436353537393637393234333435223a7b2272756c65223a226d61696e2e74222c22636f6c756d6e73223a5b5d7d7d7d', -6889658922469783467);
INSERT INTO public.moontail_state_subscription_tables VALUES ('projection:totals', 'main.t', '\xf9f8b8dcfce0d90400000000000000', -1036089165769169834);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:to_lite', 'app:to_lite', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 717302671, 4, 0, 0, 4, 0, 0, 0, 4, 1798943152992969, 1798943152992969, 1798943153523193, 3, 1, NULL, 1368696161, -847576967653632799);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:to_pg', 'app:to_pg', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 717302671, 4, 0, 0, 4, 0, 0, 0, 4, 1798943153003975, 1798943153003975, 1798943153531481, 3, 1, NULL, 1368696161, -2928485274107257310);
INSERT INTO public.moontail_state_subscriptions VALUES ('ext:picky', 'app:picky', 'sink', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 717302671, 4, 0, 0, 4, 0, 0, 0, 11, 1798943153003980, 1798943153003980, 1798943153520962, 3, 0, NULL, 1368696161, -2047963344452659845);
INSERT INTO public.moontail_state_subscriptions VALUES ('projection:totals', 'app:totals', 'projection', 'app:src', NULL, NULL, NULL, NULL, 0, 0, 1, 717302671, 4, 0, 0, 4, 0, 0, 0, 4, 1798943153046222, 1798943153046222, 1798943153523207, 0, 0, NULL, 1368696161, -4111298201438339421);
INSERT INTO public.moontail_state_subscriptions VALUES ('sub_19f2ad82a3d5f53750a4c5c9', 'app:feed', 'pull', 'app:src', '{"site":"eu","kind":"pull","refresh":false,"name":"reader","operations":[],"payload_mode":"reference","start":"oldest","collections":[]}', NULL, NULL, NULL, 0, 0, 1, 717302671, 1, 0, 0, 1, 0, 0, 0, 0, 1798943153105065, 1798943153313301, 1798943153313301, 3, 0, NULL, 1368696161, 2272087624209489539);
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
