local changes = require("spec.bench.changes")
local destinations = require("spec.bench.destinations")
local http = require("spec.support.http")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local s3 = require("spec.support.s3")

-- Compresses the parts of the file at the connector's level, and uploads each while the next is compressed.
local UPLOAD = [[
    for part in part.*; do
        gzip -1 "$part"
        wait
        "$@" -H content-type:application/gzip -X PUT --data-binary "@$part.gz" "$0/$part.jsonl.gz" &
    done
    wait
]]

local function load(bucket, rows, folder, log)
    process.output({ "split", "--line-bytes=32M", changes(log, folder), "part." }, { cwd = folder })
    return measure.command(process.argv("sh", "-ec", UPLOAD, bucket.url, s3.curl()), #rows, { cwd = folder })
end

-- The filer lists without a signature, which spares a process for each look.
local function has(bucket, id)
    local path = ("%s/buckets%s/public.orders/"):format(bucket.server.filer, bucket.url:match("/[^/]*$"))
    local last
    repeat
        local entries = (http.get(path, { headers = { Accept = "application/json" } }).json or {}).Entries
        last = type(entries) == "table" and entries[#entries]
        path = last and bucket.server.filer .. last.FullPath .. "/"
    until not last or last.FullPath:find("%.jsonl%.")
    local object = last and http.get(path:sub(1, -2), { headers = { Range = "bytes=0-0" } })
    local cursor = object and object.headers["x-amz-meta-last-cursor"]
    return cursor and tonumber(cursor:match("%x+$"), 16) > id
end

local function count(bucket)
    return s3.duckdb("SELECT count(*) AS n FROM read_ndjson_objects('**/*.jsonl.gz')", bucket:download())[1].n
end

return {
    about = "Changes into a bucket, through the s3 connector",
    run = function(bench)
        local server = s3.start()
        local function start()
            local bucket = server:bucket()
            bucket.use, bucket.capability = "s3", "http:fetch:" .. server.address
            bucket.fields = { batch_wait = "50ms" }
            return bucket
        end
        -- A young SeaweedFS holds up its first large upload for seconds, and whoever ran first would lose.
        local warm_up = s3.curl("-X", "PUT", "-H", "content-type: application/gzip", "--data-binary", "@-")
        process.output(process.argv(warm_up, start().url .. "/warm"), { input = ("x"):rep(20 << 20) })
        local about = { client = "gzip and curl", start = start, load = load, has = has, count = count }
        destinations.race(bench, bench:size(500000), about)
    end,
}
