PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE t(id integer primary key, value, secret text);
INSERT INTO t VALUES(2,0.10000000000000000555,NULL);
CREATE TABLE moontail_outbox_32880680 (seq INTEGER PRIMARY KEY, kind, time, name, c1, c2, c3);
INSERT INTO moontail_outbox_32880680 VALUES(5,5,2461407.9927591783925,'t',1,X'00ff','s');
INSERT INTO moontail_outbox_32880680 VALUES(6,4,2461407.9927635877393,'t',2,0.10000000000000000555,NULL);
CREATE TABLE moontail_saved_32880680 (role, time, name, id, c1, c2, c3);
CREATE TRIGGER "moontail_32880680_insert_t" AFTER INSERT ON "t" BEGIN /* shape 1d0191b9 */
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (4, julianday('now'), 't', NEW."id", NEW."value", NEW."secret");
END;
CREATE TRIGGER "moontail_32880680_update_t" AFTER UPDATE ON "t" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (6, 0, 't', OLD."id", OLD."value", OLD."secret");
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (7, julianday('now'), 't', NEW."id", NEW."value", NEW."secret");
END;
CREATE TRIGGER "moontail_32880680_delete_t" AFTER DELETE ON "t" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (5, julianday('now'), 't', OLD."id", OLD."value", OLD."secret");
END;
CREATE TRIGGER "moontail_32880680_displaceinsert_t" AFTER INSERT ON "t"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now')) BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) SELECT 5, julianday('now'), 't', moontail_saved_32880680.c1, moontail_saved_32880680.c2, moontail_saved_32880680.c3 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND ((NEW.rowid = moontail_saved_32880680.id) OR NOT EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE (moontail_row.rowid = moontail_saved_32880680.id)));
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now');
END;
CREATE TRIGGER "moontail_32880680_displaceupdate_t" AFTER UPDATE ON "t"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now')) BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) SELECT 5, julianday('now'), 't', moontail_saved_32880680.c1, moontail_saved_32880680.c2, moontail_saved_32880680.c3 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND NOT (OLD.rowid = moontail_saved_32880680.id) AND ((NEW.rowid = moontail_saved_32880680.id) OR NOT EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE (moontail_row.rowid = moontail_saved_32880680.id)));
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now');
END;
CREATE TRIGGER "moontail_32880680_saveinsert_t" BEFORE INSERT ON "t"
WHEN EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE role = 0 AND time <> julianday('now') OR name = 't';
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1, c2, c3) SELECT 0, julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."value", moontail_row."secret" FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_saveupdate_t" BEFORE UPDATE ON "t"
WHEN EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid)) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE role = 0 AND time <> julianday('now') OR name = 't';
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1, c2, c3) SELECT 0, julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."value", moontail_row."secret" FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid) AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_forget_t" BEFORE DELETE ON "t"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now')) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (OLD.rowid = moontail_saved_32880680.id);
END;
CREATE TRIGGER moontail_32880680_seal AFTER UPDATE OF name ON moontail_saved_32880680 BEGIN SELECT 0; END;
COMMIT;
