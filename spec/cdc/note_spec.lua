-- A driver's state is a versioned record in the journal. These start from the positional text that 0.1.0 stored.
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local JOURNAL = "journals/app:src.db"

local function restored()
    local function stored(name)
        return files.read(files.root .. "/spec/cdc/stored/0.1.0/" .. name)
    end
    local app = project.new(stored("moontail.yaml"), {
        ["print.lua"] = [[return { handler = function(events)
            for _, change in ipairs(events) do print(require("json").encode(change)) end
        end }]],
        ["journals/.keep"] = "",
    })
    app:sqlite("app.db"):sql(stored("app.sql"))
    app:sqlite("state.db"):sql(stored("state.sql"))
    app:sqlite(JOURNAL):sql(stored("journal.sql"))
    return app
end

local function read_state(app)
    local packed = app:sqlite(JOURNAL):value("SELECT 'x' || hex(data) FROM state"):sub(2):gsub("..", function(digits)
        return string.char(tonumber(digits, 16))
    end)
    return process.output({ "zstd", "-dc" }, { input = packed })
end

-- The new text must be as long as the old, since the state holds the note's size.
local function edit_state(app, pattern, replacement)
    local plain, count = read_state(app):gsub(pattern, replacement)
    assert.equal(1, count)
    local digits = process.output({ "zstd", "-c" }, { input = plain }):gsub(".", function(byte)
        return ("%02x"):format(byte:byte())
    end)
    app:sqlite(JOURNAL):sql(("UPDATE state SET data = X'%s'"):format(digits))
end

local function upgraded()
    local app = restored()
    local host = app:start_host()
    host:wait_json(3)
    host:stop()
    return app
end

local function failure(app)
    app:start_host()
    return wait.eventually(function()
        local source = app:entry("app:src")
        return source.state == "faulted" and source.error
    end)
end

describe("a driver's state", function()
    it("is a record with a version once 0.1.0's has been read, and capture goes on from it", function()
        local seq = tonumber(read_state(restored()):match("(%d+) %d+ %d+"))
        local app = upgraded()
        local record = json.decode(read_state(app):match('{"version".*}'))
        assert.equal(1, record.version)
        assert.is_true(record.seq > seq)
        app:sqlite("app.db"):sql("INSERT INTO t (id, value) VALUES (77, 'later')")
        assert.equal(77, app:start_host():wait_json(1)[1].after.id)
    end)

    it("from 0.1.0 still tells that the database is another one", function()
        local app = restored()
        edit_state(app, "(%d+ )(%d)(%d+ %d+)", "%19%3")
        assert.matches("gap", failure(app))
    end)

    it("stops the source if a newer moontail wrote it, and is left as it is", function()
        local app = upgraded()
        edit_state(app, '{"version":1', '{"version":9')
        assert.matches("version 9, from a newer moontail", failure(app))
        assert.matches('{"version":9', read_state(app), 1, true)
    end)

    it("stops the source if it is no record", function()
        local app = upgraded()
        edit_state(app, '{"version":', '{"version";')
        assert.matches("record of its database is damaged", failure(app))
    end)
end)
