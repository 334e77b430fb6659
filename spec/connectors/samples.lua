-- Awkward values, keys and names, for the connectors that keep rows as JSON.
--
--   samples.it_keeps_them(start)   `start` is as for conformance.lua
local Rig = require("spec.connectors.rig")
local json = require("spec.support.json")

local it = require("busted").it

local samples = {}

local VALUES = [[
    CREATE TABLE things (id bigint PRIMARY KEY, word text, amount numeric, ratio float8, day date, at timestamptz,
        doc jsonb, raw bytea, grid int[], flag boolean, gap interval);
    INSERT INTO things VALUES
        (9223372036854775807, '2024-02-03', 1.50, 0.5, '2024-02-03', '2024-02-03 10:00:00.5Z', '{"a": 1}', '\x00ff',
            '{{1,NULL},{3,4}}', true, '1 day'),
        (-9007199254740993, repeat('x', 40000), 'NaN', '-Infinity', 'infinity', '-infinity', '{"a": {"b": []}}',
            '', '{}', false, NULL),
        (0, '', 1e40, 'NaN', NULL, NULL, '"text"', NULL, NULL, NULL, NULL);
    CREATE TABLE keys (name text PRIMARY KEY);
    INSERT INTO keys VALUES (''), ('a b/c?d#e'), ('é'), ('..'), ('"\'), ('A'), ('a'), (repeat('k', 511)),
        (repeat('k', 512)), (repeat('k', 513)), ('sha256-' || encode(sha256(repeat('k', 513)::bytea), 'hex'));
    CREATE TABLE coded (id int PRIMARY KEY, code text NOT NULL UNIQUE);
    ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_code_key; INSERT INTO coded VALUES (1, 'a'), (2, 'b')
]]

local THINGS = [=[[
    {"id": 9223372036854775807, "word": "2024-02-03", "amount": "1.50", "ratio": 0.5, "day": "2024-02-03",
        "at": "2024-02-03T10:00:00.5Z", "doc": {"a": 1}, "raw": "AP8=", "grid": [[1, null], [3, 4]], "flag": true,
        "gap": "P1D"},
    {"id": -9007199254740993, "word": "%s", "amount": "NaN", "ratio": "-Infinity", "day": "infinity", "at": "-infinity",
        "doc": {"a": {"b": []}}, "raw": "", "grid": [], "flag": false, "gap": null},
    {"id": 0, "word": "", "amount": "10000000000000000000000000000000000000000", "ratio": "NaN", "day": null,
        "at": null, "doc": "text", "raw": null, "grid": null, "flag": null, "gap": null}
]]=]

function samples.it_keeps_them(start)
    it("keeps awkward values and keys", function()
        local rig = Rig.new(start(), VALUES):start()
        rig:await_rows("things", json.decode(THINGS:format(("x"):rep(40000))))
        rig:await_equal("keys", "coded")
        rig.db:sql([[
            UPDATE keys SET name = name || '!' WHERE length(name) IN (1, 513); DELETE FROM keys WHERE length(name) < 3;
            DELETE FROM coded WHERE id = 1; UPDATE coded SET id = 3; UPDATE coded SET code = 'c'
        ]])
        rig:await_equal("keys", "coded")
    end)

    it("keeps a table that is renamed, narrowed, filtered and transformed", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE users (id int PRIMARY KEY, name text, secret text); ALTER TABLE users REPLICA IDENTITY FULL;
            INSERT INTO users VALUES (1, 'ada', 's'), (2, 'bo', 's'), (3, 'hidden', 's')
        ]], {
            tables = {
                ["public.users"] = { exclude = { "secret" }, where = "row.name ~= 'hidden'", as = "public.people" },
            },
            transform = "shout.lua",
        })
        rig.app:write("shout.lua", [[return function(change)
            if change.after then change.after.loud = change.after.name:upper() end
            return change
        end]])
        rig:start()
        rig:await_rows("people", { { id = 1, name = "ada", loud = "ADA" }, { id = 2, name = "bo", loud = "BO" } })
        rig.db:sql("UPDATE users SET name = 'hidden' WHERE id = 1; UPDATE users SET id = 4 WHERE id = 2")
        rig:await_rows("people", { { id = 4, name = "bo", loud = "BO" } })
    end)

    it("keeps whatever SQLite stores in a column or a key", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE loose (k PRIMARY KEY, n INTEGER, b BOOLEAN, d DATETIME);
            INSERT INTO loose VALUES (1, 1, 1, 1700000000), ('1', 'one', 'yes', '2024-02-03 10:00'),
                (NULL, 2.5, 0, NULL), (NULL, 3, 0, NULL)
        ]], nil, "sqlite"):start()
        rig:await_equal("loose")
        rig.db:sql("UPDATE loose SET n = 4 WHERE n = 3; DELETE FROM loose WHERE k = '1'")
        rig:await_equal("loose")
    end)
end

return samples
