CREATE TRIGGER "moontail_836be3ff_insert_tree" AFTER INSERT ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 4, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_update_tree" AFTER UPDATE ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_resave_tree" AFTER UPDATE ON "tree"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role IN ('updating', 'displaced')) BEGIN
  UPDATE _litestream_moontail_saved_836be3ff SET (c1, c2, c3) = (SELECT moontail_row."id", moontail_row."parent", moontail_row."name" FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = NEW.rowid))
    WHERE name = 'tree' AND role IN ('updating', 'colliding') AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_delete_tree" BEFORE DELETE ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role IN ('colliding', 'updating') AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_saveinsert_tree" BEFORE INSERT ON "tree"
WHEN 0
  OR EXISTS (SELECT 1 FROM "tree" AS moontail_row WHERE moontail_row.rowid = NEW.rowid)
  OR EXISTS (SELECT 1 FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE moontail_row."parent" COLLATE "BINARY" = (SELECT (SELECT NEW."parent") FROM (SELECT NULL AS "parent") AS NEW) AND moontail_row."name" COLLATE "BINARY" = (SELECT (SELECT NEW."name") FROM (SELECT NULL AS "name") AS NEW))
BEGIN
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'tree', moontail_row.rowid, moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE moontail_row.rowid = NEW.rowid;
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'tree', moontail_row.rowid, moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE moontail_row."parent" COLLATE "BINARY" = (SELECT (SELECT NEW."parent") FROM (SELECT NULL AS "parent") AS NEW) AND moontail_row."name" COLLATE "BINARY" = (SELECT (SELECT NEW."name") FROM (SELECT NULL AS "name") AS NEW);
END;

CREATE TRIGGER "moontail_836be3ff_displaceinsert_tree" AFTER INSERT ON "tree"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND time = julianday('now')) BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'colliding'
      AND ((_litestream_moontail_saved_836be3ff.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id));
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_saveupdate_tree" BEFORE UPDATE OF "id", "parent", "name", rowid, _rowid_, oid ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT 13, time, name, 'a unique value was changed in the middle of a REPLACE' FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'displaced' AND time = julianday('now');
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'updating', julianday('now'), 'tree', moontail_row.rowid, moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id)
    VALUES ('target', julianday('now'), 'tree', NEW.rowid);
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'tree', moontail_row.rowid, moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE moontail_row.rowid = NEW.rowid AND NOT (moontail_row.rowid = OLD.rowid);
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3)
    SELECT 'colliding', julianday('now'), 'tree', moontail_row.rowid, moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE moontail_row."parent" COLLATE "BINARY" = (SELECT (SELECT NEW."parent") FROM (SELECT NULL AS "parent") AS NEW) AND moontail_row."name" COLLATE "BINARY" = (SELECT (SELECT NEW."name") FROM (SELECT NULL AS "name") AS NEW) AND NOT (moontail_row.rowid = OLD.rowid);
END;

CREATE TRIGGER "moontail_836be3ff_displaceupdate_tree" AFTER UPDATE OF "id", "parent", "name", rowid, _rowid_, oid ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 5, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'colliding' AND NOT (_litestream_moontail_saved_836be3ff.id = OLD.rowid)
      AND ((_litestream_moontail_saved_836be3ff.id = NEW.rowid) OR NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 6, 0, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'updating' AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid);
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT CASE role WHEN 'reported' THEN 15 ELSE 13 END, julianday('now'), 'tree',
      'another write came in the middle of an update'
    FROM (SELECT max(role) AS role FROM _litestream_moontail_saved_836be3ff
      WHERE name = 'tree' AND role IN ('updating', 'reported') AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid))
    WHERE role IS NOT 'updating';
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE rowid = (SELECT max(rowid) FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role IN ('updating', 'reported') AND (_litestream_moontail_saved_836be3ff.id = OLD.rowid));
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_old_tree" BEFORE UPDATE OF "id", "parent", "name", rowid, _rowid_, oid ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 6, 0, 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid);
  /* one of 13 triggers, for the rules 1 */
END;

CREATE TRIGGER "moontail_836be3ff_settleINSERT_tree" BEFORE INSERT ON "tree"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND time = julianday('now')
  AND (role IN ('updating', 'displaced')
    OR role = 'colliding' AND NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))))
BEGIN
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'written' WHERE name = 'tree' AND role = 'updating'
    AND NOT EXISTS (SELECT 1 FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id) AND moontail_row."id" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c1 AND moontail_row."parent" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c2 AND moontail_row."name" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c3);
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'gone' WHERE name = 'tree' AND role = 'colliding'
    AND (NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))
      OR EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.role = 'target' AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
        AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written'));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT CASE role WHEN 'gone' THEN 5 ELSE 6 END, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE role IN ('gone', 'written') AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
    ORDER BY role;
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM _litestream_moontail_saved_836be3ff CROSS JOIN (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row
    WHERE _litestream_moontail_saved_836be3ff.name = 'tree' AND _litestream_moontail_saved_836be3ff.role = 'target' AND (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id)
      AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role NOT IN ('written', 'reported')
    AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  UPDATE _litestream_moontail_saved_836be3ff SET role = CASE role WHEN 'gone' THEN 'displaced' ELSE 'reported' END
    WHERE role IN ('gone', 'written');
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT 13, time, name, 'a row was written in the middle of a REPLACE' FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'displaced' AND ('INSERT' = 'INSERT'
      OR (SELECT max(role = 'updating') AND max(role = 'colliding') FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree'));
END;

CREATE TRIGGER "moontail_836be3ff_settleUPDATE_tree" BEFORE UPDATE ON "tree"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND time = julianday('now')
  AND (role IN ('updating', 'displaced')
    OR role = 'colliding' AND NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))))
BEGIN
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'written' WHERE name = 'tree' AND role = 'updating'
    AND NOT EXISTS (SELECT 1 FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id) AND moontail_row."id" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c1 AND moontail_row."parent" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c2 AND moontail_row."name" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c3);
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'gone' WHERE name = 'tree' AND role = 'colliding'
    AND (NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))
      OR EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.role = 'target' AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
        AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written'));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT CASE role WHEN 'gone' THEN 5 ELSE 6 END, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE role IN ('gone', 'written') AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
    ORDER BY role;
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM _litestream_moontail_saved_836be3ff CROSS JOIN (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row
    WHERE _litestream_moontail_saved_836be3ff.name = 'tree' AND _litestream_moontail_saved_836be3ff.role = 'target' AND (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id)
      AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role NOT IN ('written', 'reported')
    AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  UPDATE _litestream_moontail_saved_836be3ff SET role = CASE role WHEN 'gone' THEN 'displaced' ELSE 'reported' END
    WHERE role IN ('gone', 'written');
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT 13, time, name, 'a row was written in the middle of a REPLACE' FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'displaced' AND ('UPDATE' = 'INSERT'
      OR (SELECT max(role = 'updating') AND max(role = 'colliding') FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree'));
END;

CREATE TRIGGER "moontail_836be3ff_settleDELETE_tree" BEFORE DELETE ON "tree"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND time = julianday('now')
  AND (role IN ('updating', 'displaced')
    OR role = 'colliding' AND NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))))
BEGIN
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'written' WHERE name = 'tree' AND role = 'updating'
    AND NOT EXISTS (SELECT 1 FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id) AND moontail_row."id" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c1 AND moontail_row."parent" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c2 AND moontail_row."name" COLLATE BINARY IS _litestream_moontail_saved_836be3ff.c3);
  UPDATE _litestream_moontail_saved_836be3ff SET role = 'gone' WHERE name = 'tree' AND role = 'colliding'
    AND (NOT EXISTS (SELECT 1 FROM "tree" AS stored WHERE (stored.rowid = _litestream_moontail_saved_836be3ff.id))
      OR EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.role = 'target' AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
        AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written'));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT CASE role WHEN 'gone' THEN 5 ELSE 6 END, time, name, c1, c2, c3 FROM _litestream_moontail_saved_836be3ff
    WHERE role IN ('gone', 'written') AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.id = _litestream_moontail_saved_836be3ff.id))
    ORDER BY role;
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3)
    SELECT 7, julianday('now'), 'tree', moontail_row."id", moontail_row."parent", moontail_row."name"
    FROM _litestream_moontail_saved_836be3ff CROSS JOIN (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row
    WHERE _litestream_moontail_saved_836be3ff.name = 'tree' AND _litestream_moontail_saved_836be3ff.role = 'target' AND (moontail_row.rowid = _litestream_moontail_saved_836be3ff.id)
      AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree' AND role NOT IN ('written', 'reported')
    AND EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE role = 'written');
  UPDATE _litestream_moontail_saved_836be3ff SET role = CASE role WHEN 'gone' THEN 'displaced' ELSE 'reported' END
    WHERE role IN ('gone', 'written');
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT 13, time, name, 'a row was written in the middle of a REPLACE' FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'tree' AND role = 'displaced' AND ('DELETE' = 'INSERT'
      OR (SELECT max(role = 'updating') AND max(role = 'colliding') FROM _litestream_moontail_saved_836be3ff WHERE name = 'tree'));
END;

CREATE TRIGGER "moontail_836be3ff_reload_tree" BEFORE UPDATE OF "parent", "name" ON "tree" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1)
    SELECT 13, julianday('now'), 'tree', 'a trigger changed a unique value of a row that was being updated'
    FROM (SELECT rowid AS rowid, "id" AS "id", *, 7709190377700150207 AS "id", 7709190377700150207 AS "parent", 7709190377700150207 AS "name" FROM "tree") AS moontail_row WHERE (moontail_row.rowid = OLD.rowid) AND (moontail_row."parent" COLLATE BINARY IS NOT (SELECT (SELECT OLD."parent") FROM (SELECT NULL AS "parent") AS OLD) OR moontail_row."name" COLLATE BINARY IS NOT (SELECT (SELECT OLD."name") FROM (SELECT NULL AS "name") AS OLD));
END;
