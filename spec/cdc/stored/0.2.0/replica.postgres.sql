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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.moontail_mirror (
    sink text NOT NULL,
    stream text NOT NULL,
    version bigint NOT NULL,
    cursor text,
    state text
);
CREATE TABLE public.moontail_mirror_tables (
    target text NOT NULL,
    sink text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.t (
    id bigint NOT NULL,
    team text,
    photo bytea
);
INSERT INTO public.moontail_mirror VALUES ('ext:to_pg from app:src', '', 7, '895fb9b1e0000004a1d601a-0000000000000004', '{"journal":"895fb9b1","keys_have_bounds":true,"commit_time":"2027-01-04T15:04:39.055Z"}');
INSERT INTO public.moontail_mirror_tables VALUES ('"public"."t"', 'ext:to_pg from app:src', '{"has_rows":true,"target":{"schema":"public","name":"t"},"is_whole":true,"key":["id"],"journal":"895fb9b1","table":"t","columns":[{"id":1,"type":"bigint","name":"id","kind":"integer","field":"id","source_type":"INTEGER"},{"id":2,"type":"text","name":"team","kind":"text","field":"team","source_type":"TEXT"},{"id":3,"type":"bytea","name":"photo","kind":"bytes","field":"photo","source_type":"BLOB"}],"schema":"main","table_id":4013203442189179,"from_sqlite":true,"tag":"6b5422b8967d"}');
INSERT INTO public.t VALUES (1, 'red', '\x00ff');
INSERT INTO public.t VALUES (2, 'red', '\x00ff');
INSERT INTO public.t VALUES (3, 'red', '\x00ff');
ALTER TABLE ONLY public.moontail_mirror
    ADD CONSTRAINT moontail_mirror_pkey PRIMARY KEY (sink, stream);
ALTER TABLE ONLY public.moontail_mirror_tables
    ADD CONSTRAINT moontail_mirror_tables_pkey PRIMARY KEY (target, sink);
ALTER TABLE ONLY public.t
    ADD CONSTRAINT t_pkey PRIMARY KEY (id);
