local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local lan = require("spec.bench.lan")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

local BULK_MB = 500

local function round_trip_ms(db)
    local script = files.temporary_folder() .. "/empty.sql"
    files.write(script, ";")
    return tonumber(db:pgbench({ "-n", "-t", "1000", "-f", script }).stdout:match("latency average = ([%d.]+)"))
end

local function megabytes_per_second(db)
    local copy = ("COPY (SELECT repeat('x', 10000) FROM generate_series(1, %d)) TO STDOUT (FORMAT binary)")
    return measure.command(process.argv(db:psql(), "-o", "/dev/null", "-c", copy:format(BULK_MB * 100)), BULK_MB).rate
end

local function megabytes_of_backlog(log)
    return log.db:value([[SELECT sum(length(data)) / 1e6 FROM pg_logical_slot_peek_binary_changes('origin', NULL, NULL,
        'proto_version', '1', 'publication_names', 'bench')]])
end

return {
    about = "The backlog from another network namespace, 0.5 ms away",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        lan.move(log)
        local ceiling = megabytes_per_second(log.db)
        bench:note("The link's round trip, ms", round_trip_ms(log.db))
        bench:note("The link's ceiling, MB/s", ceiling)
        bench:note("The same in changes a second", ceiling / megabytes_of_backlog(log) * log.expected.count)
        readers.against_all(bench, log)
    end,
}
