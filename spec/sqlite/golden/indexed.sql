CREATE TRIGGER "moontail_836be3ff_insert_indexed" AFTER INSERT ON "indexed" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 4, julianday('now'), 'indexed', moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (moontail_row."tenant" COLLATE "NOCASE" = NEW."tenant" AND moontail_row."id" COLLATE "BINARY" = NEW."id");
END;

CREATE TRIGGER "moontail_836be3ff_update_indexed" AFTER UPDATE ON "indexed" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 7, julianday('now'), 'indexed', moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (moontail_row."tenant" COLLATE "NOCASE" = NEW."tenant" AND moontail_row."id" COLLATE "BINARY" = NEW."id");
END;

CREATE TRIGGER "moontail_836be3ff_delete_indexed" BEFORE DELETE ON "indexed" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 5, julianday('now'), 'indexed', moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (moontail_row."tenant" COLLATE "NOCASE" = OLD."tenant" AND moontail_row."id" COLLATE "BINARY" = OLD."id");
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND role IN ('colliding', 'updating') AND (_litestream_moontail_saved_836be3ff.c1 COLLATE "NOCASE" = OLD."tenant" AND _litestream_moontail_saved_836be3ff.c2 COLLATE "BINARY" = OLD."id");
END;

CREATE TRIGGER "moontail_836be3ff_saveinsert_indexed" BEFORE INSERT ON "indexed"
WHEN 0
  OR EXISTS (SELECT 1 FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (lower(email)) COLLATE "BINARY" = (SELECT lower(email) FROM (SELECT 0, (SELECT (SELECT NEW."email") FROM (SELECT NULL AS "email") AS NEW) AS "email", (SELECT (SELECT NEW."deleted") FROM (SELECT NULL AS "deleted") AS NEW) AS "deleted") WHERE NOT deleted) AND (NOT deleted))
  OR EXISTS (SELECT 1 FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE moontail_row."tenant" COLLATE "NOCASE" = NEW."tenant" AND moontail_row."id" COLLATE "BINARY" = NEW."id")
BEGIN
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3, c4)
    SELECT 'colliding', julianday('now'), 'indexed', NULL, moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (lower(email)) COLLATE "BINARY" = (SELECT lower(email) FROM (SELECT 0, (SELECT (SELECT NEW."email") FROM (SELECT NULL AS "email") AS NEW) AS "email", (SELECT (SELECT NEW."deleted") FROM (SELECT NULL AS "deleted") AS NEW) AS "deleted") WHERE NOT deleted) AND (NOT deleted);
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3, c4)
    SELECT 'colliding', julianday('now'), 'indexed', NULL, moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE moontail_row."tenant" COLLATE "NOCASE" = NEW."tenant" AND moontail_row."id" COLLATE "BINARY" = NEW."id";
END;

CREATE TRIGGER "moontail_836be3ff_displaceinsert_indexed" AFTER INSERT ON "indexed"
WHEN EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND time = julianday('now')) BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 5, time, name, c1, c2, c3, c4 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'indexed' AND role = 'colliding'
      AND ((_litestream_moontail_saved_836be3ff.c1 COLLATE "NOCASE" = NEW."tenant" AND _litestream_moontail_saved_836be3ff.c2 COLLATE "BINARY" = NEW."id") OR NOT EXISTS (SELECT 1 FROM "indexed" AS stored WHERE (stored."tenant" COLLATE "NOCASE" = _litestream_moontail_saved_836be3ff.c1 AND stored."id" COLLATE "BINARY" = _litestream_moontail_saved_836be3ff.c2)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.c1 COLLATE "NOCASE" = _litestream_moontail_saved_836be3ff.c1 AND twin.c2 COLLATE "BINARY" = _litestream_moontail_saved_836be3ff.c2));
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_saveupdate_indexed" BEFORE UPDATE OF "tenant", "id", "email", "deleted" ON "indexed" BEGIN
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3, c4)
    SELECT 'updating', julianday('now'), 'indexed', NULL, moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (moontail_row."tenant" COLLATE "NOCASE" = OLD."tenant" AND moontail_row."id" COLLATE "BINARY" = OLD."id");
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3, c4)
    SELECT 'colliding', julianday('now'), 'indexed', NULL, moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (lower(email)) COLLATE "BINARY" = (SELECT lower(email) FROM (SELECT 0, (SELECT (SELECT NEW."email") FROM (SELECT NULL AS "email") AS NEW) AS "email", (SELECT (SELECT NEW."deleted") FROM (SELECT NULL AS "deleted") AS NEW) AS "deleted") WHERE NOT deleted) AND (NOT deleted) AND NOT (moontail_row."tenant" COLLATE "NOCASE" = OLD."tenant" AND moontail_row."id" COLLATE "BINARY" = OLD."id");
  INSERT INTO _litestream_moontail_saved_836be3ff (role, time, name, id, c1, c2, c3, c4)
    SELECT 'colliding', julianday('now'), 'indexed', NULL, moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE moontail_row."tenant" COLLATE "NOCASE" = NEW."tenant" AND moontail_row."id" COLLATE "BINARY" = NEW."id" AND NOT (moontail_row."tenant" COLLATE "NOCASE" = OLD."tenant" AND moontail_row."id" COLLATE "BINARY" = OLD."id");
END;

CREATE TRIGGER "moontail_836be3ff_displaceupdate_indexed" AFTER UPDATE OF "tenant", "id", "email", "deleted" ON "indexed" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 5, time, name, c1, c2, c3, c4 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'indexed' AND role = 'colliding' AND NOT (_litestream_moontail_saved_836be3ff.c1 COLLATE "NOCASE" = OLD."tenant" AND _litestream_moontail_saved_836be3ff.c2 COLLATE "BINARY" = OLD."id")
      AND ((_litestream_moontail_saved_836be3ff.c1 COLLATE "NOCASE" = NEW."tenant" AND _litestream_moontail_saved_836be3ff.c2 COLLATE "BINARY" = NEW."id") OR NOT EXISTS (SELECT 1 FROM "indexed" AS stored WHERE (stored."tenant" COLLATE "NOCASE" = _litestream_moontail_saved_836be3ff.c1 AND stored."id" COLLATE "BINARY" = _litestream_moontail_saved_836be3ff.c2)))
      AND NOT EXISTS (SELECT 1 FROM _litestream_moontail_saved_836be3ff AS twin WHERE twin.rowid < _litestream_moontail_saved_836be3ff.rowid AND twin.role = _litestream_moontail_saved_836be3ff.role AND twin.name = _litestream_moontail_saved_836be3ff.name AND (twin.c1 COLLATE "NOCASE" = _litestream_moontail_saved_836be3ff.c1 AND twin.c2 COLLATE "BINARY" = _litestream_moontail_saved_836be3ff.c2));
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 6, 0, name, c1, c2, c3, c4 FROM _litestream_moontail_saved_836be3ff
    WHERE name = 'indexed' AND role = 'updating' AND (_litestream_moontail_saved_836be3ff.c1 COLLATE "NOCASE" = OLD."tenant" AND _litestream_moontail_saved_836be3ff.c2 COLLATE "BINARY" = OLD."id");
  DELETE FROM _litestream_moontail_saved_836be3ff WHERE name = 'indexed' AND role <> 'reported';
END;

CREATE TRIGGER "moontail_836be3ff_old_indexed" BEFORE UPDATE OF "tenant", "id", "email", "deleted" ON "indexed" BEGIN
  INSERT INTO _litestream_moontail_outbox_836be3ff (kind, time, name, c1, c2, c3, c4)
    SELECT 6, 0, 'indexed', moontail_row."tenant", moontail_row."id", moontail_row."email", moontail_row."deleted"
    FROM (SELECT "tenant" AS "tenant", "id" AS "id", *, 7709190377700150207 AS "tenant", 7709190377700150207 AS "id", 7709190377700150207 AS "email", 7709190377700150207 AS "deleted" FROM "indexed") AS moontail_row WHERE (moontail_row."tenant" COLLATE "NOCASE" = OLD."tenant" AND moontail_row."id" COLLATE "BINARY" = OLD."id");
  /* one of 8 triggers, for the rules 414604967 */
END;
