CREATE TRIGGER "moontail_836be3ff_insert_plain" AFTER INSERT ON "plain" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 4, julianday('now'), 'plain', moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_update_plain" AFTER UPDATE ON "plain" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 'plain', moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_delete_plain" BEFORE DELETE ON "plain" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, julianday('now'), 'plain', moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND role IN ('colliding', 'updating') AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_saveinsert_plain" BEFORE INSERT ON "plain"
WHEN 0
  OR EXISTS (SELECT 1 FROM "plain" AS moontail_row WHERE moontail_row.rowid = NEW.rowid)
BEGIN
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'plain', moontail_row.rowid, moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE moontail_row.rowid = NEW.rowid;
END;

CREATE TRIGGER "moontail_836be3ff_displaceinsert_plain" AFTER INSERT ON "plain"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND time = julianday('now')) BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'plain' AND role = 'colliding'
      AND ((_litestream_moontail_saved_836be3ff.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "plain" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id));
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_saveupdate_plain" BEFORE UPDATE OF "id", rowid, _rowid_, oid ON "plain" BEGIN
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'updating', julianday('now'), 'plain', moontail_row.rowid, moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'plain', moontail_row.rowid, moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_displaceupdate_plain" AFTER UPDATE OF "id", rowid, _rowid_, oid ON "plain" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'plain' AND role = 'colliding' AND NOT (_litestream_moontail_saved_836be3ff.id = OLD.rowid)
      AND ((_litestream_moontail_saved_836be3ff.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "plain" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 6, 0, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'plain' AND role = 'updating' AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid);
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'plain' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_old_plain" BEFORE UPDATE OF "id", "name", "price", rowid, _rowid_, oid ON "plain" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 6, 0, 'plain', moontail_row."id", moontail_row."name", moontail_row."price"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "name", 7709190377700150207 AS "price" FROM "plain") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  /* one of 8 triggers, for the rules 0 */
END;
