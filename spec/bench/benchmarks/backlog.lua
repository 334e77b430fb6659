local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of eight-column inserts into ch:receive()",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local results = readers.against_all(bench, log)
        local ours = results.moontail
        bench:at_least("Rate ÷ Debezium's", ours.rate / results.Debezium.rate, 2)
        bench:at_most("CPU ÷ the Node.js reader's", ours.cpu / results["Node.js"].cpu, 0.333)
        bench:at_most("Peak memory ÷ Debezium's", ours.memory / results.Debezium.memory, 0.1)
    end,
}
