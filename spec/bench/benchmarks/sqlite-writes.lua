local writes = require("spec.bench.writes")

return {
    about = "Each kind of SQLite write by the sqlite3 shell, with capture: triggers",
    run = function(bench)
        for _, nested in ipairs({ false, true }) do
            for _, verb in ipairs({ "INSERT", "UPDATE", "UPSERT", "DELETE" }) do
                writes.compare(bench, "triggers", writes.by_shell(verb, nested), { bulk = 4, single = 2 },
                    verb:lower() .. (nested and ", nested" or ", plain"))
            end
        end
    end,
}
