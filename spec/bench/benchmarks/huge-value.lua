local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local sinks = require("spec.bench.sinks")

local TABLE = [[CREATE TABLE orders (id bigint PRIMARY KEY, note text);
    ALTER TABLE orders ALTER note SET STORAGE EXTERNAL]]
local DIGEST = "SELECT md5(note) FROM orders WHERE id = 1"
-- Hexadecimal digits that repeat only after 8 MB, which is too far for the journal's compression to notice.
local INSERT = [[INSERT INTO orders SELECT $1,
    left(repeat((SELECT string_agg(md5(i::text), '') FROM generate_series(1, 250000) i), %d), %d)]]

local function through_jsonl(log, bytes)
    local folder = files.temporary_folder()
    local host = log:project(sinks.jsonl(folder)):start_host()
    measure.poll(function()
        local file <close> = io.open(folder .. "/changes.jsonl", "rb")
        return file and file:seek("end", -1) and file:seek() > bytes and file:read(1) == "\n"
    end)
    local figures = measure.figures(host, 1)
    local written = process.output({ "sh", "-c",
        [[tail -n 1 "$0" | cut -d '{' -f 3 | cut -d '"' -f 6 | tr -d '\n' | md5sum]], folder .. "/changes.jsonl" })
    assert(written:match("%x+") == log.db:value(DIGEST), "the file's value differs")
    return figures
end

local function through_sql(log)
    local replica = log.db.server:database()
    replica:sql(TABLE)
    local host = log:project(sinks.sql(replica)):start_host()
    local session = replica:session()
    measure.poll(function() return session:sql("SELECT 1 FROM orders WHERE id = 1") == "1" end)
    local figures = measure.figures(host, 1)
    assert(replica:value(DIGEST) == log.db:value(DIGEST), "the replica's value differs")
    return figures
end

return {
    about = "One value of 100 MB, and one of 200 MB, through the jsonl and sql connectors",
    run = function(bench)
        for _, megabytes in ipairs({ 100, 200 }) do
            local bytes = bench:size(megabytes * 1000000)
            local insert = INSERT:format(bytes // 8000000 + 1, bytes)
            local log = backlog.new({ tables = { "orders" }, setup = TABLE, batch = 1, writes = { insert } }, 1)
            local results = bench:race(("a value of %g MB"):format(bytes / 1e6), {
                { "moontail, jsonl", function() return through_jsonl(log, bytes) end },
                { "moontail, sql", function() return through_sql(log) end },
            })
            for _, connector in ipairs({ "jsonl", "sql" }) do
                bench:at_most(("Peak memory ÷ a value of %g MB, delivered by %s"):format(bytes / 1e6, connector),
                    results["moontail, " .. connector].memory / bytes, 3)
            end
        end
    end,
}
