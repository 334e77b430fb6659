local fixture = require("spec.sink.fixture")
local has = require("spec.support.has")

local TABLES = [[
    CREATE TABLE t (id int PRIMARY KEY, v text, b bytea, j jsonb, a numeric(6, 2)[], f float8, big text);
    ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE other (name varchar(9) NOT NULL); ALTER TABLE other REPLICA IDENTITY FULL]]

local CHANGES = [[
    INSERT INTO t VALUES (1, E'"é\n', '\x00ff', '{"k": [1]}', '{1.5,NULL}', 'NaN', repeat('x', 3000));
    INSERT INTO other VALUES ('a');
    UPDATE t SET v = NULL; UPDATE t SET id = 2; DELETE FROM other; TRUNCATE t]]

-- Runs `body` on one batch of six changes, and gives what it prints.
local function handle(body, fields)
    local script = ([[
        local batch, json = require("cdc.batch"), require("json")
        local function show(value) print(json.encode({ value })) end
        return { lazy = true, %s handler = function(events) %s show("end") end }
    ]]):format(fields or "", body)
    local sink = { script = script, batch_size = 6, batch_wait = "1m" }
    local rig = fixture.new({ sql = TABLES, source = { tables = { "public.t", "public.other" } },
        sinks = { a = sink } })
    rig:start().db:sql(CHANGES)
    rig.host:wait_for('["end"]')
    local shown = {}
    for i, line in ipairs(rig.host:json()) do
        shown[i] = line[1]
    end
    return shown, rig
end

describe("a lazy batch", function()
    it("is a list whose changes are built once", function()
        local shown = handle([[
            local ops = {}
            for _, change in ipairs(events) do ops[#ops + 1] = change.op end
            for i, change in pairs(events) do assert(change == events[i]) end
            show({ #events, ops, events[0] == nil, events[7] == nil, events.op == nil })
            show(#json.decode(json.encode({ events = events })).events)
        ]])
        assert.same({ 6, { "insert", "insert", "update", "update", "delete", "truncate" }, true, true, true }, shown[1])
        assert.equal(6, shown[2])
    end)

    for _, fields in ipairs({ "", "transactional = true," }) do
        it("gives each function the same result as a plain list does " .. fields, function()
            local shown = handle([[
                local function results(list)
                    local all, after, before = {}, batch.rows(list, "after"), batch.rows(list, "before")
                    for _, columns in ipairs({ "full", "brief", "none" }) do
                        all[columns] = batch.encode(list, { columns = columns })
                    end
                    all.rows = batch.encode(batch.select(after, { 4, 5, 1 }),
                        { open = "[", separator = ",", close = "]" })
                    all.before = batch.encode_each(batch.select(before, 4, 5))
                    all.keys, all.unchanged = {}, batch.pluck(list, "unchanged")[3]
                    for i = 1, #list do
                        local id, place = batch.get(before, i, "id")
                        all.keys[i] = { json.encode(id), place }
                    end
                    for _, name in ipairs({ "op", "relation", "cursor", "commit_time", "columns" }) do
                        all[name] = batch.pluck(list, name)
                    end
                    for piece in batch.pieces(list) do all.pieces = piece end
                    return all
                end
                show(results(events))
                show(results(table.move(events, 1, #events, 1, {})))
                show(json.decode(json.encode(events[1])))
            ]], fields)
            assert.same(shown[1], shown[2])
            local result, json = shown[1], require("spec.support.json")
            assert.equal(result.full, result.pieces)
            assert.same(shown[3], json.decode(result.full:match("[^\n]+")))
            assert.same({ name = "id", type = "integer" }, json.decode(result.brief:match("[^\n]+")).columns[1])
            assert.is_nil(result.none:find('"columns"'))
            assert.same({ '{"id":1}', '{"name":"a"}' }, result.before)
            assert.same({ { "null", false }, { "1", true }, { "null", true } }, { table.unpack(result.keys, 3, 5) })
            assert.same({ "big" }, result.unchanged)
            assert.matches('^%[{"id":2,.*},null,{"id":1,"v":"\\"é\\n","b":"AP8=","j":{"k": %[1%]}', result.rows)
        end)
    end

    it("encodes a change as the script has modified it", function()
        local shown = handle([[
            events[2].after.name = "b"
            show(batch.encode(batch.rows(batch.select(events, 2, 2), "after")))
            show((batch.get(batch.rows(events, "after"), 2, "name")))
        ]])
        assert.same({ '{"name":"b"}\n', "b", "end" }, shown)
    end)

    it("keeps only the changes that were built once its call has ended", function()
        local _, rig = handle("kept, rows = events, batch.rows(events, 'after'); local _ = events[2]", [[
            close = function()
                show(kept[2].after.name)
                show(select(2, pcall(batch.encode, rows)))
                show(select(2, pcall(function() return kept[1] end)))
            end,]])
        local shown = rig.host:stop():succeed():json()
        assert.same({ "a" }, shown[2])
        has(shown[3][1], "only until its handler returns")
        has(shown[4][1], "only until its handler returns")
    end)

    it("refuses numbers outside the list, and unknown options", function()
        local shown = handle([[
            show(select(2, pcall(batch.select, events, { 7 })))
            show(select(2, pcall(batch.select, events, 0, 2)))
            show(select(2, pcall(batch.get, events, 7, "op")))
            show(select(2, pcall(batch.encode, events, { columns = "all" })))
        ]])
        for i = 1, 3 do
            has(shown[i], "outside the list")
        end
        has(shown[4], "full, brief or none")
    end)
end)
