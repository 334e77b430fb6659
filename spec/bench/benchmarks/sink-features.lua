local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local TRANSFORM = "return function(change) change.after.status = change.after.status and 'seen' return change end"

-- Each keeps every row's id and note, so that the same checksum holds for all.
local FEATURES = {
    { "plain", {} },
    { "columns, as", { tables = { ["public.orders"] = { exclude = { "total" }, as = "sales" } } } },
    { "where", { tables = { ["public.orders"] = { where = 'row.status ~= "void" and row.id >= 0' } } } },
    { "transform", { transform = "transform.lua" }, except = "script" },
    { "concurrency", { concurrency = 8 }, except = "jsonl sql" },
    { "dead_letter", { dead_letter = true }, except = "sql" },
}

-- Each starts a host with start(entries), waits for the last row and checks them all.
local WAYS = {
    { "script", function(log, start)
        return measure.consumer(start({ sinks.entry({ source = "sink.lua", config = log.expected }) }), log.expected)
    end },
    { "jsonl", function(log, start)
        local folder = files.temporary_folder()
        return sinks.jsonl_figures(log, folder, start(sinks.jsonl(folder)))
    end },
    { "http", function(log, start)
        local receiver, address = sinks.start_receiver(log)
        return measure.consumer(receiver, log.expected, start(sinks.http(address)))
    end },
    { "sql", function(log, start, fields)
        local replica = log.db.server:database()
        local session, host = replica:session(), start(sinks.sql(replica))
        local name = fields.tables and fields.tables["public.orders"].as or "orders"
        for _, query in ipairs({ "pg_tables WHERE tablename = '" .. name .. "'", name .. " WHERE id = " .. log.expected.count }) do
            measure.poll(function() return session:sql("SELECT 1 FROM " .. query) == "1" end)
        end
        local figures = measure.figures(host, log.expected.count)
        assert(replica:value("SELECT sum(id + length(note))::bigint FROM " .. name) == log.expected.checksum,
            "the replica differs")
        return figures
    end },
}

-- The sink is the last of the entries.
local function starter(log, captured, fields)
    return function(entries)
        entries[#entries] = process.merged(entries[#entries], fields)
        local app = project.new(log:manifest(entries))
        process.output({ "cp", "-a", captured:path(".moontail"), app.dir })
        app:write("sink.lua", backlog.script("sink"))
        app:write("tally.lua", backlog.script("tally"))
        app:write("transform.lua", TRANSFORM)
        return app:start_host()
    end
end

return {
    about = "The journal through a script and three connectors, with each of a sink's features in turn",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(300000))
        local captured = log:captured()
        for _, way in ipairs(WAYS) do
            local contenders = {}
            for _, feature in ipairs(FEATURES) do
                local fields = feature[2]
                contenders[#contenders + 1] = not (feature.except or ""):find(way[1]) and {
                    way[1] .. ": " .. feature[1],
                    function() return way[2](log, starter(log, captured, fields), fields) end,
                } or nil
            end
            local results = bench:race(("%d changes through %s"):format(log.expected.count, way[1]), contenders)
            for i = 2, #contenders do
                local name = contenders[i][1]
                bench:note(name .. ": Rate ÷ the plain one's", results[name].rate / results[contenders[1][1]].rate)
            end
        end
    end,
}
