-- The triggers that every captured table gets. generate.c fills in the names in braces, and
-- spec/sqlite/golden/ has the result for a few tables.
--
-- They read a row's values from the table, as {{rows}}, and not from OLD and NEW. That lets DROP
-- COLUMN through (rows.h), and it gives the row as it stands after the application's own BEFORE
-- triggers. The numbers that they put in `kind` are those of outbox.h.
--
-- Of the triggers for one event, SQLite fires the one that was created last first.

CREATE TRIGGER "moontail_{{tag}}_insert_{{suffix}}" AFTER INSERT ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 4, julianday('now'), {{name}}, {{values}}
    FROM {{rows}} WHERE {{row_is_new}};
END;

CREATE TRIGGER "moontail_{{tag}}_update_{{suffix}}" AFTER UPDATE ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 7, julianday('now'), {{name}}, {{values}}
    FROM {{rows}} WHERE {{row_is_new}};
END;

-- An inner update (nested.sql) may change a row that the outer write has saved and is yet to report.
{{#nested}}
CREATE TRIGGER "moontail_{{tag}}_resave_{{suffix}}" AFTER UPDATE ON {{table}}
WHEN EXISTS (SELECT 1 FROM {{saved}} WHERE name = {{name}} AND role IN ('updating', 'displaced')) BEGIN
  UPDATE {{saved}} SET ({{slots}}) = (SELECT {{values}} FROM {{rows}} WHERE {{row_is_new}})
    WHERE name = {{name}} AND role IN ('updating', 'colliding') AND {{saved_is_old}};
END;
{{/nested}}

-- Nothing can skip a delete once the application's BEFORE triggers have let it pass. A saved copy
-- of the row is forgotten, so that a REPLACE under recursive_triggers does not report it twice.
CREATE TRIGGER "moontail_{{tag}}_delete_{{suffix}}" BEFORE DELETE ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 5, julianday('now'), {{name}}, {{values}}
    FROM {{rows}} WHERE {{row_is_old}};
  DELETE FROM {{saved}} WHERE name = {{name}} AND role IN ('colliding', 'updating') AND {{saved_is_old}};
END;

-- REPLACE deletes rows without firing delete triggers. So the rows that a write collides with are
-- saved before it, and those that are gone afterwards are reported. A write that is skipped leaves
-- its saved rows behind. They count only within their statement's millisecond and until the next
-- collision, and they report nothing while they are still in the table.

CREATE TRIGGER "moontail_{{tag}}_saveinsert_{{suffix}}" BEFORE INSERT ON {{table}}
WHEN 0
{{#collisions}}
  OR EXISTS (SELECT 1 FROM {{probed}} WHERE {{collision}})
{{/collisions}}
BEGIN
  DELETE FROM {{saved}} WHERE name = {{name}} AND role <> 'reported' OR time <> julianday('now');
{{#collisions}}
  INSERT INTO {{saved}} (role, time, name, id, {{slots}})
    SELECT 'colliding', julianday('now'), {{name}}, {{rowid}}, {{values}}
    FROM {{rows}} WHERE {{collision}};
{{/collisions}}
END;

CREATE TRIGGER "moontail_{{tag}}_displaceinsert_{{suffix}}" AFTER INSERT ON {{table}}
WHEN EXISTS (SELECT 1 FROM {{saved}} WHERE name = {{name}} AND time = julianday('now')) BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 5, time, name, {{slots}} FROM {{saved}}
    WHERE name = {{name}} AND role = 'colliding'
      AND ({{saved_is_new}} OR NOT EXISTS (SELECT 1 FROM {{table}} AS stored WHERE {{stored_is_saved}}))
      AND NOT EXISTS (SELECT 1 FROM {{saved}} AS twin WHERE {{twin_is_earlier}});
  DELETE FROM {{saved}} WHERE name = {{name}} AND role <> 'reported';
END;

-- Only an update that sets a unique column can collide, or start a foreign key's action. Other
-- changes may then come in the middle of it, so its old row is saved too, and is put in the outbox
-- again just before its new one.

CREATE TRIGGER "moontail_{{tag}}_saveupdate_{{suffix}}" BEFORE UPDATE{{of_unique}} ON {{table}} BEGIN
{{#nested}}
  INSERT INTO {{outbox}} (kind, time, name, c1)
    SELECT 13, time, name, 'a unique value was changed in the middle of a REPLACE' FROM {{saved}}
    WHERE name = {{name}} AND role = 'displaced' AND time = julianday('now');
{{/nested}}
  DELETE FROM {{saved}} WHERE name = {{name}} AND role <> 'reported' OR time <> julianday('now');
  INSERT INTO {{saved}} (role, time, name, id, {{slots}})
    SELECT 'updating', julianday('now'), {{name}}, {{rowid}}, {{values}}
    FROM {{rows}} WHERE {{row_is_old}};
{{#nested}}
  INSERT INTO {{saved}} (role, time, name, {{key_slots}})
    VALUES ('target', julianday('now'), {{name}}, {{new_key}});
{{/nested}}
{{#collisions}}
  INSERT INTO {{saved}} (role, time, name, id, {{slots}})
    SELECT 'colliding', julianday('now'), {{name}}, {{rowid}}, {{values}}
    FROM {{rows}} WHERE {{collision}} AND NOT {{row_is_old}};
{{/collisions}}
{{#has_generated_unique}}
  -- SQLite computes NEW's generated columns only from the columns that a trigger mentions.
  SELECT {{new_values}};
{{/has_generated_unique}}
END;

CREATE TRIGGER "moontail_{{tag}}_displaceupdate_{{suffix}}" AFTER UPDATE{{of_unique}} ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 5, time, name, {{slots}} FROM {{saved}}
    WHERE name = {{name}} AND role = 'colliding' AND NOT {{saved_is_old}}
      AND ({{saved_is_new}} OR NOT EXISTS (SELECT 1 FROM {{table}} AS stored WHERE {{stored_is_saved}}))
      AND NOT EXISTS (SELECT 1 FROM {{saved}} AS twin WHERE {{twin_is_earlier}});
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 6, 0, name, {{slots}} FROM {{saved}}
    WHERE name = {{name}} AND role = 'updating' AND {{saved_is_old}};
{{#nested}}
  -- An inner write may have reported this update already, or taken its saved row away.
  INSERT INTO {{outbox}} (kind, time, name, c1)
    SELECT CASE role WHEN 'reported' THEN 15 ELSE 13 END, julianday('now'), {{name}},
      'another write came in the middle of an update'
    FROM (SELECT max(role) AS role FROM {{saved}}
      WHERE name = {{name}} AND role IN ('updating', 'reported') AND {{saved_is_old}})
    WHERE role IS NOT 'updating';
  DELETE FROM {{saved}} WHERE rowid = (SELECT max(rowid) FROM {{saved}}
    WHERE name = {{name}} AND role IN ('updating', 'reported') AND {{saved_is_old}});
{{/nested}}
  DELETE FROM {{saved}} WHERE name = {{name}} AND role <> 'reported';
END;

-- An old row that no new one follows belongs to a skipped update, and the host passes over it.
-- This trigger also records what the set was made for (trace.c): RENAME COLUMN edits the list
-- after OF, and DROP COLUMN leaves it alone.
CREATE TRIGGER "moontail_{{tag}}_old_{{suffix}}" BEFORE UPDATE{{of_all}} ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 6, 0, {{name}}, {{values}}
    FROM {{rows}} WHERE {{row_is_old}};
  /* one of {{count}} triggers, for the rules {{rules}} */
END;
