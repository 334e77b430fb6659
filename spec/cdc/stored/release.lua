-- The project whose stores record.lua dumps for each release, and which stored_spec.lua opens again.
local assert = require("luassert")
local files = require("spec.support.files")
local http = require("spec.support.http")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local release = {}

-- Each dump, and the SQLite file that it stands for.
release.DATABASES = {
    ["app.sql"] = "app.db",
    ["replica.sql"] = "replica.db",
    ["state.sql"] = "state.db",
    ["journal.sql"] = "journals/app:src.db",
}

local PICKY = [[return { handler = function(events)
    for _, change in ipairs(events) do assert(change.after.id ~= %s, "not this row") end
    for _, change in ipairs(events) do print(change.after.id) end
end }]]

local Site = {}
Site.__index = Site

function release.path(version, name)
    return ("%s/spec/cdc/stored/%s/%s"):format(files.root, version, name)
end

function release.new(version, manifest)
    local text, replica = files.read(release.path(version, manifest or "moontail.yaml")), postgres.database()
    return setmetatable({
        app = project.new(text, { ["journals/.keep"] = "" }),
        replica = replica,
        env = { REPLICA_URL = replica.url, LISTEN = tcp.host .. ":" .. tcp.free_port() },
    }, Site)
end

function Site:use_store(store)
    self.app:write("moontail.yaml", ("state_url: %s\n%s"):format(store.url, self.app:read("moontail.yaml")))
end

-- The sink `picky` fails on the row with the id `refused`.
function Site:start(refused)
    self.app:write("picky.lua", PICKY:format(refused))
    return self.app:start_host({ env = self.env })
end

function Site:request(method, path, value)
    local headers = { Authorization = "Bearer admin", ["X-Lumi-Site"] = "eu" }
    local url = ("http://%s/api/v1/%s"):format(self.env.LISTEN, path)
    return wait.eventually(function()
        local response = http.request(method, url, { headers = headers, json = value })
        return response.status < 300 and response.json.data, response.body
    end)
end

-- Until both mirrors and the projection have so many rows.
function Site:await_rows(count)
    local counted = "SELECT count(*) FROM t"
    wait.passes(function()
        assert.same({ count, count, count }, {
            self.replica:value(counted),
            self.app:sqlite("replica.db"):value(counted),
            self.app:sqlite("app.db"):value("SELECT members FROM mat_totals"),
        })
    end)
end

return release
