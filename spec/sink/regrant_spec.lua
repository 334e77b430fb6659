local fixture = require("spec.sink.fixture")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

describe("a grant that changes while the database is down", function()
    -- Leaves the sink paused before an insert into each of u and t, and the database out of reach.
    local function stranded(grant)
        local rig = fixture.new({
            sql = [[CREATE TABLE t (id int PRIMARY KEY, v text);
                CREATE TABLE u (id int); ALTER TABLE u REPLICA IDENTITY FULL]],
            source = { tables = { "public.t", "public.u" } },
        })
        local link = proxy.start(rig.db.server.port)
        rig.source.url = rig.db.url:gsub(":" .. rig.db.server.port, ":" .. link.port)
        function rig.grant(name)
            rig:configure({ a = { snapshot = true, capabilities = { "cdc:subscribe:" .. name } } })
        end
        rig.grant(grant)
        rig:start().host:wait_for("is complete")
        rig:command("pause", "a"):succeed()
        rig.db:sql("INSERT INTO u VALUES (1)")
        rig:insert(2, 2):await_lag("a", 2)
        link:refuse()
        wait.eventually(function() return rig:entry("pg").state ~= "running" end, "the lost connection")
        return rig, link
    end

    local function regrant(rig, name)
        rig.grant(name)
        rig.app:run({ "reload" })
        rig:command("resume", "a"):succeed()
        rig.host:wait_for('"table":"t"')
    end

    it("does not double the rows of a table without a key", function()
        local rig, link = stranded("t")
        regrant(rig, "*")
        link:resume()
        rig.host:wait_for("is complete", 2)
        assert.same({ "insert t 2", "snapshot u 1" }, rig:printed(2))
    end)

    it("is noticed although it is given back before the database returns", function()
        local rig, link = stranded("*")
        regrant(rig, "t")
        regrant(rig, "*")
        link:resume()
        wait.passes(function() assert.equal("public.u", rig:status("a").needs_backfill[1].table) end)
    end)
end)
