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
INSERT INTO public.moontail_mirror VALUES ('ext:to_pg from app:src', '', 7, '2ac12b8fe0000005194a561-0000000000000004', '{"journal":"2ac12b8f","commit_time":"2027-01-03T02:25:53.494Z"}');
INSERT INTO public.moontail_mirror_tables VALUES ('"public"."t"', 'ext:to_pg from app:src', '{"is_whole":true,"table":"t","columns":[{"field":"id","kind":"integer","name":"id","type":"bigint","id":1,"source_type":"INTEGER"},{"field":"team","kind":"text","name":"team","type":"text","id":2,"source_type":"TEXT"},{"field":"photo","kind":"bytes","name":"photo","type":"bytea","id":3,"source_type":"BLOB"}],"from_sqlite":true,"journal":"2ac12b8f","key":["id"],"schema":"main","has_rows":true,"table_id":2646557967924345,"tag":"d7c2ed767e9e","target":{"schema":"public","name":"t"}}');
INSERT INTO public.t VALUES (1, 'red', '\x00ff');
INSERT INTO public.t VALUES (2, 'red', '\x00ff');
INSERT INTO public.t VALUES (3, 'red', '\x00ff');
ALTER TABLE ONLY public.moontail_mirror
    ADD CONSTRAINT moontail_mirror_pkey PRIMARY KEY (sink, stream);
ALTER TABLE ONLY public.moontail_mirror_tables
    ADD CONSTRAINT moontail_mirror_tables_pkey PRIMARY KEY (target, sink);
ALTER TABLE ONLY public.t
    ADD CONSTRAINT t_pkey PRIMARY KEY (id);
