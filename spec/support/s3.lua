-- A throwaway SeaweedFS, which speaks S3. It comes from conda-forge.
--
--   local server = s3.start()   local bucket = server:bucket()
--   bucket.url  bucket.config (a connector's)  bucket.server  server.address  server.port  server.filer
--   bucket:keys()               the names of its objects, sorted
--   bucket:download()           a folder that holds them all
--   bucket:events()             their lines as DuckDB reads them, each with its `filename`
--   s3.curl(...)                argv of a curl that signs
--   s3.duckdb(sql, folder)      the rows of a query, run in that folder
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local s3 = { key = "specs", secret = "not/a+secret" }

local Server, Bucket = {}, {}
Server.__index, Bucket.__index = Server, Bucket

local DUCKDB = [[
import duckdb, sys
db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
for (row,) in db.sql("SELECT to_json(q) FROM (" + sys.argv[1] + ") q").fetchall():
    print(row)
]]

function s3.duckdb(sql, folder)
    local python = vendor.install("python-warehouse") .. "/python"
    return json.lines(process.output({ python, "-c", DUCKDB, sql }, { cwd = folder }))
end

function s3.curl(...)
    return process.argv("curl", "-sS", "--fail-with-body", "--aws-sigv4", "aws:amz:us-east-1:s3",
        "--user", s3.key .. ":" .. s3.secret, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", ...)
end

function s3.start()
    local self, folder = setmetatable({ port = tcp.free_port(), buckets = 0 }, Server), files.temporary_folder()
    self.address = tcp.host .. ":" .. self.port
    local credentials = { { accessKey = s3.key, secretKey = s3.secret } }
    files.write(folder .. "/s3.json", json.encode({
        identities = { { name = "specs", credentials = credentials, actions = { "Admin" } } },
    }))
    local argv = {
        vendor.install("conda", "seaweedfs") .. "/weed", "server", "-dir=.", "-ip=" .. tcp.host,
        "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=500",
        "-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
    }
    local ports = { master = tcp.free_port(), volume = tcp.free_port(), filer = tcp.free_port(), s3 = self.port }
    self.filer = ("http://%s:%d"):format(tcp.host, ports.filer)
    for part, port in pairs(ports) do
        argv[#argv + 1] = ("-%s.port=%d"):format(part, port)
        argv[#argv + 1] = ("-%s.port.grpc=%d"):format(part, tcp.free_port())
    end
    local env = { HOME = folder, TMPDIR = folder, AWS_EC2_METADATA_DISABLED = "true" }
    self.process = process.start(argv, { cwd = folder, env = env, stop_signal = "sigkill" })
    wait.eventually(function() return tcp.is_open(self.port) end, "SeaweedFS")
    return self
end

function Server:bucket()
    self.buckets = self.buckets + 1
    local url = ("http://%s/bucket-%d"):format(self.address, self.buckets)
    wait.eventually(function() return process.output(s3.curl("-X", "PUT", url)) end, "a bucket")
    -- A bucket's first upload makes its volumes, which SeaweedFS may put off until it has run for 15 s.
    local upload = s3.curl("-m", "5", "-X", "PUT", "-H", "content-type: text/plain", "-d", "@-", url .. "/first")
    wait.eventually(function() return process.output(upload, { input = ("x"):rep(100000) }) end, "volumes", 60)
    process.output(s3.curl("-X", "DELETE", url .. "/first"))
    local config = { url = url, access_key_id = s3.key, secret_access_key = s3.secret }
    return setmetatable({ url = url, config = config, server = self }, Bucket)
end

function Bucket:keys()
    local keys = {}
    for key in process.output(s3.curl(self.url .. "?list-type=2&max-keys=10000")):gmatch("<Key>(.-)</Key>") do
        keys[#keys + 1] = key
    end
    table.sort(keys)
    return keys
end

function Bucket:download()
    local folder, words = files.temporary_folder(), {}
    for _, key in ipairs(self:keys()) do
        local path = key:gsub("[^%w/._-]", function(byte) return ("%%%02X"):format(byte:byte()) end)
        table.move({ "-o", key, self.url .. "/" .. path }, 1, 3, #words + 1, words)
    end
    process.output(s3.curl("--create-dirs", words), { cwd = folder })
    return folder
end

function Bucket:events()
    if #self:keys() == 0 then
        return {}
    end
    local events = {}
    local sql = "SELECT filename, json FROM read_ndjson_objects('**/*.jsonl.*', filename = true)"
    for i, row in ipairs(s3.duckdb(sql, self:download())) do
        events[i], row.json.filename = row.json, row.filename
    end
    return events
end

return s3
