PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT, w TEXT);
INSERT INTO t VALUES(1,'a','b');
INSERT INTO t VALUES(2,'d','e');
CREATE TABLE log(n INT);
INSERT INTO log VALUES(1);
INSERT INTO log VALUES(2);
INSERT INTO log VALUES(3);
INSERT INTO log VALUES(3);
INSERT INTO log VALUES(4);
CREATE TABLE moontail_outbox_32880680 (seq INTEGER PRIMARY KEY, kind, time, name, c1, c2, c3, c4);
INSERT INTO moontail_outbox_32880680 VALUES(7,5,2461408.2444733218289,'log',1,NULL,NULL,NULL);
INSERT INTO moontail_outbox_32880680 VALUES(8,4,2461408.2444922914729,'log',4,NULL,NULL,NULL);
CREATE TABLE moontail_saved_32880680 (role, time, name, id, c1, c2, c3, c4);
CREATE TRIGGER "moontail_32880680_insert_log" AFTER INSERT ON "log" BEGIN /* shape 15aae392 */
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) VALUES (4, julianday('now'), 'log', NEW."n");
END;
CREATE TRIGGER "moontail_32880680_update_log" AFTER UPDATE ON "log" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) VALUES (6, 0, 'log', OLD."n");
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) VALUES (7, julianday('now'), 'log', NEW."n");
END;
CREATE TRIGGER "moontail_32880680_delete_log" AFTER DELETE ON "log" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) VALUES (5, julianday('now'), 'log', OLD."n");
END;
CREATE TRIGGER "moontail_32880680_displaceinsert_log" AFTER INSERT ON "log"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now')) BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) SELECT 5, julianday('now'), 'log', moontail_saved_32880680.c1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now') AND ((NEW.rowid = moontail_saved_32880680.id) OR NOT EXISTS (SELECT 1 FROM "log" AS moontail_row WHERE (moontail_row.rowid = moontail_saved_32880680.id)));
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now');
END;
CREATE TRIGGER "moontail_32880680_displaceupdate_log" AFTER UPDATE ON "log"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now')) BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1) SELECT 5, julianday('now'), 'log', moontail_saved_32880680.c1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now') AND NOT (OLD.rowid = moontail_saved_32880680.id) AND ((NEW.rowid = moontail_saved_32880680.id) OR NOT EXISTS (SELECT 1 FROM "log" AS moontail_row WHERE (moontail_row.rowid = moontail_saved_32880680.id)));
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now');
END;
CREATE TRIGGER "moontail_32880680_saveinsert_log" BEFORE INSERT ON "log"
WHEN EXISTS (SELECT 1 FROM "log" AS moontail_row WHERE moontail_row.rowid = NEW.rowid) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE role = 0 AND time <> julianday('now') OR name = 'log';
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1) SELECT 0, julianday('now'), 'log', moontail_row.rowid, moontail_row."n" FROM "log" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_saveupdate_log" BEFORE UPDATE ON "log"
WHEN EXISTS (SELECT 1 FROM "log" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid)) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE role = 0 AND time <> julianday('now') OR name = 'log';
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1) SELECT 0, julianday('now'), 'log', moontail_row.rowid, moontail_row."n" FROM "log" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid) AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_forget_log" BEFORE DELETE ON "log"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now')) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 'log' AND time = julianday('now') AND (OLD.rowid = moontail_saved_32880680.id);
END;
CREATE TRIGGER "moontail_32880680_insert_t" AFTER INSERT ON "t" BEGIN /* shape 3a3892b8 */
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (4, julianday('now'), 't', NEW."id", NEW."v", NEW."w");
END;
CREATE TRIGGER "moontail_32880680_update_t" AFTER UPDATE ON "t" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (6, 0, 't', OLD."id", OLD."v", OLD."w");
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (7, julianday('now'), 't', NEW."id", NEW."v", NEW."w");
END;
CREATE TRIGGER "moontail_32880680_delete_t" AFTER DELETE ON "t" BEGIN
  INSERT INTO moontail_outbox_32880680 (kind, time, name, c1, c2, c3) VALUES (5, julianday('now'), 't', OLD."id", OLD."v", OLD."w");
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
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1, c2, c3) SELECT 0, julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."v", moontail_row."w" FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_saveupdate_t" BEFORE UPDATE ON "t"
WHEN EXISTS (SELECT 1 FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid)) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE role = 0 AND time <> julianday('now') OR name = 't';
  INSERT INTO moontail_saved_32880680 (role, time, name, id, c1, c2, c3) SELECT 0, julianday('now'), 't', moontail_row.rowid, moontail_row."id", moontail_row."v", moontail_row."w" FROM "t" AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid) AND NOT EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (moontail_row.rowid = moontail_saved_32880680.id));
END;
CREATE TRIGGER "moontail_32880680_forget_t" BEFORE DELETE ON "t"
WHEN EXISTS (SELECT 1 FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now')) BEGIN
  DELETE FROM moontail_saved_32880680 WHERE moontail_saved_32880680.name = 't' AND time = julianday('now') AND (OLD.rowid = moontail_saved_32880680.id);
END;
CREATE TRIGGER moontail_32880680_seal AFTER UPDATE OF name ON moontail_saved_32880680 BEGIN SELECT 0; END;
COMMIT;
