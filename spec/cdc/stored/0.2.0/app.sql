PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE t (id INTEGER PRIMARY KEY, team TEXT, photo BLOB);
INSERT INTO t VALUES(1,'red',X'00ff');
INSERT INTO t VALUES(2,'red',X'00ff');
INSERT INTO t VALUES(3,'red',X'00ff');
INSERT INTO t VALUES(4,'red',NULL);
CREATE TABLE _litestream_moontail_outbox_32880680 (seq INTEGER PRIMARY KEY, kind, time, name, c1, c2, c3);
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(1,3,1799075078961937,44322490,X'0c70004aff13000000030040000000060000000000070000006d61696e007400696400494e544547455200010100007465616d005445585400010000007069637475726500424c4f42000100000002046d6f6f6e7461696c2773206f7574626f78207761732064726f707065640000000000',NULL,NULL);
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(2,4,2461410.1282292362301,'t',1,'red',X'00ff');
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(3,4,2461410.1282293982804,'t',2,'red',X'00ff');
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(4,3,1799075079037629,1997450338,X'0c520148ff13000000030040000000060000000000070000006d61696e007400696400494e544547455200010100007465616d0054455854000100000070686f746f00424c4f4200010000000100007400010203',NULL,NULL);
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(5,4,2461410.1282298034057,'t',3,'red',X'00ff');
INSERT INTO _litestream_moontail_outbox_32880680 VALUES(6,4,2461410.1282307868823,'t',4,'red',NULL);
CREATE TABLE _litestream_moontail_saved_32880680 (role, time, name, id, c1, c2, c3);
CREATE TABLE moontail_projection_work (id text PRIMARY KEY, source_table text, item text);
CREATE TABLE moontail_projection_rebuilds (group_id text PRIMARY KEY, rebuild text NOT NULL);
INSERT INTO moontail_projection_rebuilds VALUES('totals','{}');
CREATE TABLE moontail_projections (group_id text PRIMARY KEY, output text, shape text, filled_for text);
INSERT INTO moontail_projections VALUES('totals','mat_totals','"team", "members", PRIMARY KEY ("team")','13ce7c047837aa3a602dfb05d38be63fd510661aa626d7544c6cf6e65ba7f68c');
CREATE TABLE moontail_projection_failures (group_id text, id text, kind text NOT NULL, source_table text NOT NULL,
        relation text, item text NOT NULL, error text NOT NULL, attempts integer NOT NULL, failed_at text NOT NULL,
        PRIMARY KEY (group_id, id));
CREATE TABLE IF NOT EXISTS "mat_totals" ("team", "members", PRIMARY KEY ("team"));
INSERT INTO mat_totals VALUES('red',3);
CREATE TRIGGER "moontail_32880680_insert_t" AFTER INSERT ON "t" BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 4, julianday('now'), 't', moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;
CREATE TRIGGER "moontail_32880680_update_t" AFTER UPDATE ON "t" BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 't', moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;
CREATE TRIGGER "moontail_32880680_delete_t" BEFORE DELETE ON "t" BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 5, julianday('now'), 't', moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  DELETE FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND role IN ('colliding', 'updating') AND (_litestream_moontail_saved_32880680.id = OLD.rowid);
END;
CREATE TRIGGER "moontail_32880680_saveinsert_t" BEFORE INSERT ON "t"
WHEN 0
  OR EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid)
BEGIN
  DELETE FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_32880680 (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE moontail_row.rowid = NEW.rowid;
END;
CREATE TRIGGER "moontail_32880680_displaceinsert_t" AFTER INSERT ON "t"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND time = julianday('now')) BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_32880680
    WHERE name = 't' AND role = 'colliding'
      AND ((_litestream_moontail_saved_32880680.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "t" AS stored WHERE (stored.rowid = _litestream_moontail_saved_32880680.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_32880680 AS twin WHERE twin.rowid < _litestream_moontail_saved_32880680.rowid AND twin.role = _litestream_moontail_saved_32880680.role AND twin.name = _litestream_moontail_saved_32880680.name AND (twin.id = _litestream_moontail_saved_32880680.id));
  DELETE FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND role <> 'reported';
END;
CREATE TRIGGER "moontail_32880680_saveupdate_t" BEFORE UPDATE OF "id", rowid, _rowid_, oid ON "t" BEGIN
  DELETE FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_32880680 (role, time, name, id, c1, c2, c3)
    SELECT 'updating', julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  INSERT INTO _litestream_moontail_saved_32880680 (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid);
END;
CREATE TRIGGER "moontail_32880680_displaceupdate_t" AFTER UPDATE OF "id", rowid, _rowid_, oid ON "t" BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_32880680
    WHERE name = 't' AND role = 'colliding' AND NOT (_litestream_moontail_saved_32880680.id = OLD.rowid)
      AND ((_litestream_moontail_saved_32880680.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "t" AS stored WHERE (stored.rowid = _litestream_moontail_saved_32880680.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_32880680 AS twin WHERE twin.rowid < _litestream_moontail_saved_32880680.rowid AND twin.role = _litestream_moontail_saved_32880680.role AND twin.name = _litestream_moontail_saved_32880680.name AND (twin.id = _litestream_moontail_saved_32880680.id));
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 6, 0, name, c1, c2, c3 FROM _litestream_moontail_saved_32880680
    WHERE name = 't' AND role = 'updating' AND (_litestream_moontail_saved_32880680.id = OLD.rowid);
  DELETE FROM _litestream_moontail_saved_32880680 WHERE name = 't' AND role <> 'reported';
END;
CREATE TRIGGER "moontail_32880680_old_t" BEFORE UPDATE OF "id", "team", "photo", rowid, _rowid_, oid ON "t" BEGIN
  INSERT INTO _litestream_moontail_outbox_32880680 (kind, time, name, c1, c2, c3)
    SELECT 6, 0, 't', moontail_row."id", moontail_row."team", moontail_row."photo"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "team", 7709190377700150207 AS "photo" FROM "t") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  /* one of 8 triggers, for the rules 0 */
END;
CREATE TRIGGER moontail_32880680_seal AFTER UPDATE OF name ON _litestream_moontail_saved_32880680 BEGIN SELECT 36, 18; END;
COMMIT;
PRAGMA schema_version = 36;
