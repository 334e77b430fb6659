local fixture = require("spec.sink.fixture")
local project = require("spec.support.project")

-- Prints every Lua value with its type, and then the new row as JSON.
local DUMP = [[
    local json = require("json")
    local function dump(value)
        if type(value) ~= "table" then
            return value == json.null and "null" or ("%q"):format(value)
        end
        local fields = {}
        for key, item in pairs(value) do fields[#fields + 1] = key .. "=" .. dump(item) end
        table.sort(fields)
        return "{" .. table.concat(fields, ",") .. "}"
    end
    return {
        snapshot_begin = function(tables) print("begin", dump(tables)) end,
        snapshot_end = function(tables) print("end", #tables) end,
        handler = function(events)
            for _, event in ipairs(events) do print((dump(event):gsub("\n", "n")), json.encode(event.after)) end
        end,
    }
]]

local SAVE = [[return { handler = function(events)
    local out = assert(require("fs").get("app:out"))
    for _, event in ipairs(events) do assert(out:append("events.jsonl", require("json").encode(event) .. "\n")) end
end }]]

local function offline(script, events, fields)
    local sink = {
        name = "a", kind = "cdc.sink", from = "app:pg", source = "a.lua", capabilities = { "cdc:subscribe:t" },
    }
    for name, value in pairs(fields or {}) do
        sink[name] = value
    end
    local app = project.new({
        { name = "pg", kind = "db.cdc.postgres", url = "postgres:///none", slot_name = "s", tables = { "public.t" } },
        sink,
    }, { ["a.lua"] = script, ["events.jsonl"] = events })
    return app:run({ "test", "a", "--events", "events.jsonl" }), app
end

local function line(name, id)
    return ('{"op":"insert","schema":"public","table":"%s","after":{"id":%d},"columns":[{"name":"id"}]}')
        :format(name, id)
end

describe("moontail test", function()
    it("gives the script the values that the host gives it, from Postgres", function()
        local rig = fixture.new({ sinks = { a = { script = DUMP } }, sql = [[
            CREATE TABLE t (id bigint PRIMARY KEY, f float8, n numeric, b bytea, j jsonb, ok boolean, at timestamptz,
                grid text[], fs float4[], js jsonb[], bs bytea[], secret bytea, big text);
            ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        ]], source = { mask = { ["public.t"] = { "secret" } } } }):start()
        local tail = rig.app:start({ "tail", "app:pg", "--after", rig:status("a").cursor })
        rig.db:sql([[
            INSERT INTO t VALUES (9007199254740993, 2, 1.50, '\x00ff', '{"a": [1, 9007199254740993]}', true, now(),
                '{{p,"é\""},{r,NULL}}', '{NaN,-Infinity,1}', ARRAY['[1]', '"s"']::jsonb[], '{"\\x01",NULL}', 'x',
                repeat('x', 5000)), (2, 'NaN', 'NaN', '', '"text"', false, NULL, '{}', NULL, NULL, NULL, NULL, 'NaN');
            UPDATE t SET ok = NOT ok; DELETE FROM t WHERE id = 2; TRUNCATE t;
        ]])
        tail:wait_lines(6)
        rig.app:write("events.jsonl", tail:stop().stdout)
        assert.same(rig.host:wait_lines(6), rig.app:run({ "test", "a", "--events", "events.jsonl" }):succeed():lines())
    end)

    it("does the same from SQLite, with a snapshot and its hooks", function()
        local function sink(name, grant)
            return { name = name, kind = "cdc.sink", from = "app:changes", source = name .. ".lua",
                capabilities = { "cdc:subscribe:*", grant }, enabled = name == "save" }
        end
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", snapshot = true },
            { name = "out", kind = "fs.directory", directory = "." },
            sink("save", "fs:app:out"),
            sink("dump"),
        }, { ["save.lua"] = SAVE, ["dump.lua"] = DUMP })
        app:sqlite("app.db"):sql([[CREATE TABLE t (id INTEGER PRIMARY KEY, r REAL, b BLOB, j JSON, any);
            INSERT INTO t VALUES (1, 2, x'00ff', '{"a":1}', 3.0)]])
        app:start_host():wait_for("is complete"):stop():succeed()
        local lines = app:run({ "test", "dump", "--events", "events.jsonl" }):succeed():lines()
        assert.matches('^begin\t.*relation="main.t"', lines[1])
        assert.matches([[after={any=0x1.8p+1,b="\0]] .. "\255" .. [[",id=1,j="{\"a\":1}",r=0x1p+1}]], lines[2], 1, true)
        assert.equal("end\t1", lines[3])
    end)

    it("takes a byte-order mark, CRLF and blank lines, applies the grants, and leaves no state", function()
        local text = "\239\187\191" .. line("t", 1) .. "\r\n\r\n" .. line("u", 2) .. "\r\n  \n" .. line("t", 3)
        local result, app = offline(fixture.printer(), text)
        assert.same({ "insert t 1", "insert t 3" }, fixture.brief(result:succeed():json()))
        assert.is_nil(require("luv").fs_stat(app:path(".moontail")))
    end)

    it("locates a bad line before the script runs", function()
        for bad, cause in pairs({
            ['{"op":"insert"'] = "events.jsonl:3: ",
            ["[]"] = "events.jsonl:3: expected one JSON object",
            ['{"op":"upsert"}'] = "events.jsonl:3: `op` must be",
            ['{"op":"insert"}'] = "events.jsonl:3: a change needs",
            [line("t", 2):gsub("after", "before")] = "events.jsonl:3: this insert has no `after`",
            [line("t", 2):gsub('{"id"', '{"other"')] = "events.jsonl:3: a row has other",
            ["{\0\"\0"] = "save it as UTF-8",
        }) do
            local result = offline(fixture.printer(), line("t", 1) .. "\n\n" .. bad .. "\n")
            assert.same({ 1, "" }, { result.code, result.stdout })
            assert.matches(cause, result.stderr, 1, true)
        end
    end)

    it("exits 1 with the lines that the script failed on", function()
        local events = line("t", 1) .. "\n" .. line("t", 2) .. "\n"
        local result = offline(fixture.printer("assert(event.after.id ~= 2, 'two')"), events, { batch_size = 1 })
        assert.equal(1, result.code)
        assert.matches("events.jsonl:2: .*a.lua:3: two", result.stderr)
        assert.matches("events.jsonl:1%-2: .*timeout",
            offline(fixture.printer("while true do end"), events, { timeout = "50ms" }).stderr)
    end)
end)
