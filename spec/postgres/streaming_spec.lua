local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local function insert(first, last)
    return ("INSERT INTO t SELECT i, 'classified ' || i FROM generate_series(%d, %d) i;"):format(first, last)
end

-- The ids as runs: "1-2000 4001-4005".
local function runs(changes)
    local list, first = {}, nil
    for index, change in ipairs(changes) do
        first = first or change.after.id
        if not changes[index + 1] or changes[index + 1].after.id ~= change.after.id + 1 then
            list[#list + 1], first = first .. "-" .. change.after.id, nil
        end
    end
    return table.concat(list, " ")
end

describe("a transaction that is streamed while in progress", function()
    local db, writer

    before_each(function()
        db = postgres.database()
        db:sql(("ALTER DATABASE %s SET logical_decoding_work_mem = '64kB'"):format(db.name))
        db:sql("CREATE TABLE t (id int PRIMARY KEY, note text); ALTER TABLE t REPLICA IDENTITY FULL")
        writer = db:session()
    end)

    local function start(settings, options)
        return fixture.new(db, process.merged({ streaming = true }, settings)):start(options)
    end

    -- The bytes of the host's spool files, which have no names.
    local function spooled(pg)
        pg:catch_up()
        local find = "for fd in /proc/$0/fd/*; do case $(readlink $fd) in *spool-*) cat $fd;; esac; done"
        return process.output({ "sh", "-c", find, tostring(pg.host.pid) })
    end

    it("is delivered at its commit, without what was rolled back", function()
        local pg = start()
        local tail = pg:tail()
        writer:sql("BEGIN;" .. insert(1, 2000) .. "SAVEPOINT a;" .. insert(2001, 4000) .. "ROLLBACK TO a;"
            .. insert(4001, 4005))
        db:sql(insert(-1, -1))
        assert.matches("classified 1000", spooled(pg))
        assert.equal("-1--1", runs(tail:wait_json(1)))
        writer:sql("COMMIT")
        db:sql(insert(9000, 9000))
        assert.equal("-1--1 1-2000 4001-4005 9000-9000", runs(tail:wait_json(2007)))
        assert.equal("", spooled(pg))
    end)

    it("keeps nested savepoints, changes of columns and other transactions apart", function()
        local pg, other = start(), db:session()
        db:sql("CREATE TABLE u (id int PRIMARY KEY, note text); ALTER PUBLICATION moontail_test ADD TABLE u")
        other:sql("BEGIN; INSERT INTO u SELECT i FROM generate_series(1, 2000) i")
        writer:sql("BEGIN; SAVEPOINT kept;" .. insert(1, 1000) .. "RELEASE kept;"
            .. "SAVEPOINT outer_one; SAVEPOINT inner_one;"
            .. insert(1001, 2000) .. "SELECT pg_logical_emit_message(true, 'moontail', '{}'); RELEASE inner_one;"
            .. "ALTER TABLE t ADD lost int;" .. insert(2001, 3000))
        pg:catch_up()
        other:sql("ROLLBACK")
        writer:sql("ROLLBACK TO outer_one; CREATE DOMAIN whole AS int; ALTER TABLE t ADD n whole DEFAULT 7;"
            .. insert(3001, 4000) .. "COMMIT;" .. insert(4001, 4001))
        local changes = pg:journal(2001)
        assert.equal("1-1000 3001-4001", runs(changes))
        assert.same({ id = 1000, note = "classified 1000" }, changes[1000].after)
        assert.same({ id = 4001, note = "classified 4001", n = 7 }, changes[2001].after)
        assert.equal(7, changes[1001].after.n)
    end)

    it("is sent again after a kill, though later commits were acknowledged", function()
        local pg = start()
        writer:sql("BEGIN;" .. insert(1, 2000))
        assert.not_equal("", spooled(pg))
        pg.host = pg.host:restart()
        writer:sql("COMMIT")
        assert.equal("1-2000", runs(pg:journal(2000)))
    end)

    it("is delivered after its spool could not be written #faults", function()
        local pg = start({}, { fault = "postgres_spool_write:fail:500" })
        db:sql(insert(1, 2000))
        pg.host:wait_for("cannot spool a transaction")
        assert.equal("1-2000", runs(pg:journal(2000)))
    end)

    it("is masked on disk, also when the masked column is renamed in it", function()
        local pg = start({ mask = { t = "note" } })
        writer:sql("BEGIN;" .. insert(1, 2000) .. "UPDATE t SET note = 'classified too'")
        local bytes = spooled(pg)
        assert.is_true(#bytes > 100000)
        assert.not_matches("classified", bytes)
        writer:sql("COMMIT")
        local update = pg:journal(4000)[4000]
        assert.same({ "[masked]", "[masked]" }, { update.before.note, update.after.note })

        writer:sql("BEGIN; ALTER TABLE t RENAME note TO open; ALTER TABLE t ADD note text;" .. insert(2001, 4000))
        pg.host:wait_for("going on without `streaming`")
        writer:sql("COMMIT")
        wait.eventually(function() return (pg:status().error or ""):find("source accept") ~= nil end)
        for _, path in ipairs(files.list(pg.app:path(".moontail"))) do
            assert.not_matches("classified", files.read(path) or "")
        end
    end)
end)
