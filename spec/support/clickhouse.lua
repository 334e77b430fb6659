-- A throwaway ClickHouse: chdb, behind spec/peers/clickhouse.py.
--
--   local server = clickhouse.start(["narrow"])   see the peer for that word
--   server.url  server.address  server.port  server.user  server.password
--   server:database()   the name of a new one
--   server:sql(text)    its output, tab-separated and without the last newline
--   server:query(text)  its rows
local files = require("spec.support.files")
local http = require("spec.support.http")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")

local clickhouse = {}

local Server = { user = "default", password = "secret", databases = 0 }
Server.__index = Server

local LOGIN = { Authorization = "Basic ZGVmYXVsdDpzZWNyZXQ=" }

function clickhouse.start(narrow)
    local self = setmetatable({ port = tcp.free_port() }, Server)
    self.address = tcp.host .. ":" .. self.port
    self.url = "http://" .. self.address
    self.process = process.start({
        vendor.install("python-warehouse") .. "/python", files.root .. "/spec/peers/clickhouse.py",
        files.temporary_folder(), tostring(self.port), self.user, self.password, narrow,
    }, { stop_signal = "sigkill", env = { AWS_EC2_METADATA_DISABLED = "true" } }):wait_for("listening")
    return self
end

function Server:sql(text)
    local url = self.url .. "/?output_format_json_quote_64bit_integers=0"
    local response = http.request("POST", url, { body = text, headers = LOGIN })
    assert(response.status == 200, response.body)
    return (response.body:gsub("\n$", ""))
end

function Server:query(text)
    return json.lines((self:sql(text .. " FORMAT JSONEachRow") .. "\n"):gsub("^\n", ""))
end

function Server:database()
    self.databases = self.databases + 1
    self:sql("CREATE DATABASE db" .. self.databases)
    return "db" .. self.databases
end

return clickhouse
