local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of eight-column inserts into ch:receive()",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local results = bench:race(readers.label(log), {
            readers.moontail(log),
            readers.pg_recvlogical(log),
            readers.debezium(log),
            readers.go(log),
            readers.node(log),
            readers.libpq(log),
        })
        local ours = results.moontail
        bench:at_least("Rate ÷ pg_recvlogical's", ours.rate / results.pg_recvlogical.rate, 2)
        bench:at_least("Rate ÷ Debezium's", ours.rate / results.Debezium.rate, 2)
        bench:at_least("Rate ÷ the Go reader's", ours.rate / results["Go pglogrepl"].rate, 1)
        bench:at_least("Rate ÷ the Node.js reader's", ours.rate / results["Node.js"].rate, 1)
        bench:at_most("CPU ÷ the Node.js reader's", ours.cpu / results["Node.js"].cpu, 0.333)
        bench:at_most("Peak memory, MB", ours.memory / 1e6, 40)
        bench:at_most("Peak memory ÷ Debezium's", ours.memory / results.Debezium.memory, 0.1)
    end,
}
