-- What a table gets besides capture.sql if a foreign key's action or a trigger can write to it in
-- the middle of a write to it (reentry.h). These fire first.
--
-- SQLite runs an action after it has displaced a row or changed a key, and before the AFTER
-- triggers of that outer write. So each inner write first reports what the outer one has done:
--
--   role of a saved row   meaning                              once it is reported
--   colliding             the outer write may displace it      displaced
--   updating              the outer write is to change it      reported
--   target                the key that it is to get
--
-- `gone` and `written` last only from one statement of a trigger to the next.
--
-- Two rare things are beyond this. An inner insert may put a new row in the way of a REPLACE, and
-- an update whose own row is deleted displaces further rows with no trigger fired. Those put a row
-- of kind 13 in the outbox, and the table is backfilled.

{{#events}}
CREATE TRIGGER "moontail_{{tag}}_settle{{event}}_{{suffix}}" BEFORE {{event}} ON {{table}}
WHEN EXISTS (SELECT 1 FROM {{saved}} WHERE name = {{name}} AND time = julianday('now')
  AND (role IN ('updating', 'displaced')
    OR role = 'colliding' AND NOT EXISTS (SELECT 1 FROM {{table}} AS stored WHERE {{stored_is_saved}})))
BEGIN
  UPDATE {{saved}} SET role = 'written' WHERE name = {{name}} AND role = 'updating'
    AND NOT EXISTS (SELECT 1 FROM {{unique_rows}} WHERE {{row_is_saved}}{{unique_as_saved}});
  UPDATE {{saved}} SET role = 'gone' WHERE name = {{name}} AND role = 'colliding'
    AND (NOT EXISTS (SELECT 1 FROM {{table}} AS stored WHERE {{stored_is_saved}})
      OR EXISTS (SELECT 1 FROM {{saved}} AS twin WHERE twin.role = 'target' AND {{twin_is_saved}})
        AND EXISTS (SELECT 1 FROM {{saved}} WHERE role = 'written'));
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT CASE role WHEN 'gone' THEN 5 ELSE 6 END, time, name, {{slots}} FROM {{saved}}
    WHERE role IN ('gone', 'written') AND NOT EXISTS (SELECT 1 FROM {{saved}} AS twin WHERE {{twin_is_earlier}})
    ORDER BY role;
  INSERT INTO {{outbox}} (kind, time, name, {{slots}})
    SELECT 7, julianday('now'), {{name}}, {{values}}
    FROM {{saved}} CROSS JOIN {{rows}}
    WHERE {{saved}}.name = {{name}} AND {{saved}}.role = 'target' AND {{row_is_saved}}
      AND EXISTS (SELECT 1 FROM {{saved}} WHERE role = 'written');
  DELETE FROM {{saved}} WHERE name = {{name}} AND role NOT IN ('written', 'reported')
    AND EXISTS (SELECT 1 FROM {{saved}} WHERE role = 'written');
  UPDATE {{saved}} SET role = CASE role WHEN 'gone' THEN 'displaced' ELSE 'reported' END
    WHERE role IN ('gone', 'written');
  INSERT INTO {{outbox}} (kind, time, name, c1)
    SELECT 13, time, name, 'a row was written in the middle of a REPLACE' FROM {{saved}}
    WHERE name = {{name}} AND role = 'displaced' AND ('{{event}}' = 'INSERT'
      OR (SELECT max(role = 'updating') AND max(role = 'colliding') FROM {{saved}} WHERE name = {{name}}));
END;
{{/events}}

-- NEW is computed before the application's BEFORE triggers run. If they change one part of a unique
-- key while the statement sets another, NEW no longer tells which rows the update collides with.
{{#has_compound_unique}}
CREATE TRIGGER "moontail_{{tag}}_reload_{{suffix}}" BEFORE UPDATE{{of_compound}} ON {{table}} BEGIN
  INSERT INTO {{outbox}} (kind, time, name, c1)
    SELECT 13, julianday('now'), {{name}}, 'a trigger changed a unique value of a row that was being updated'
    FROM {{rows}} WHERE {{row_is_old}} AND ({{compound_changed}});
END;
{{/has_compound_unique}}
