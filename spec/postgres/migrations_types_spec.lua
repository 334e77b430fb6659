local fixture = require("spec.postgres.fixture")
local migrations = require("spec.postgres.migrations")

local follows = migrations.follows

describe("schema events", function()
    it("follow what no row of the table's own in the catalog shows", function()
        local pg, db = migrations.capture([[CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('ok');
            CREATE TABLE s.pair (a int);
            CREATE TABLE s.t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY, m mood, p s.pair)]],
            { tables = { "s.t", "u", "mark" } })
        for _, step in ipairs({
            { "ALTER TYPE mood RENAME TO temper", "same u" },
            { "ALTER TABLE s.pair ADD b int", "rewritten u" },
            { "ALTER SCHEMA s RENAME TO z", "same t", "same u" },
        }) do
            db:sql(step[1])
            assert.same({ table.unpack(step, 2) }, fixture.summary(pg:events()), step[1])
        end
    end)

    follows("follow enums, at any depth", [[CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN moods AS mood[];
        CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, m moods, p pair)]], {
        { "ALTER TYPE mood ADD VALUE 'sad'" },
        { "ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'", "rewritten t" },
        { "ALTER TYPE pair ADD ATTRIBUTE b int", "rewritten t" },
    })
end)
