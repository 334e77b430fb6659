-- A state directory on a file system of 32 MiB, which exists only in a namespace of the test's own.
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.cdc.fixture")
local has = require("spec.support.has")
local process = require("spec.support.process")
local project = require("spec.support.project")
local uv = require("luv")
local wait = require("spec.support.wait")

local MIB = 1 << 20
local SINK = { name = "out", kind = "cdc.sink", from = "app:src", source = "sink.lua" }
SINK.capabilities = { "cdc:subscribe:*" }
local PRINT = [[return { handler = function(events)
    for _, change in ipairs(events) do print(change.after.id) end
end }]]

-- From here to the end of the test, the binary runs inside the namespace.
local function on_small_disk(fields, more)
    local site = fixture.external("sqlite", fields, more)
    site.app:write("sink.lua", PRINT)
    local mount = "mkdir .moontail; mount -t tmpfs -o size=32m none .moontail; echo mounted; exec cat"
    local holder = process.start({ "unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", mount },
        { cwd = site.app.dir, input = true }):wait_for("mounted")
    local binary = project.binary
    cleanup.defer(function() project.binary = binary end)
    local enter = { "nsenter", "--target", tostring(holder.pid), "--user", "--mount", "--preserve-credentials", "--wd" }
    project.binary = process.argv(enter, binary)
    site.disk = ("/proc/%d/root%s/.moontail"):format(holder.pid, site.app.dir)
    return site
end

local function available(site)
    local disk = assert(uv.fs_statfs(site.disk))
    return disk.bavail * disk.bsize
end

-- A running host may give up its spare file at once, so the disk need not be full afterwards.
local function fill(site)
    local filling = process.run({ "dd", "if=/dev/zero", "of=" .. site.disk .. "/filler", "bs=4096" },
        { env = { LC_ALL = "C" } })
    has(filling.stderr, "No space left")
end

-- Each row is a transaction of half a MiB.
local function write(site, first, last)
    local statements = {}
    for id = first, last do
        statements[#statements + 1] = ("INSERT INTO users (id, name) VALUES (%d, randomblob(500000));"):format(id)
    end
    site:sql(table.concat(statements))
end

local function await(site, check)
    return wait.eventually(function()
        local status = site:status()
        return check(status) and status, status.error
    end)
end

local function assert_delivered(host, count)
    for id, line in ipairs(host:wait_lines(count)) do
        assert.equal(tostring(id), line)
    end
end

describe("a journal on a small disk", function()
    it("keeps to half of it by default", function()
        local site = on_small_disk()
        site.app:start_host()
        assert.is_true(site:status().journal_limit_bytes <= 16 * MIB)
        write(site, 1, 80)
        await(site, function(status) return status.events == 80 and status.journal_bytes <= 16 * MIB end)
    end)

    it("pauses capture for a subscription that holds it, leaves room for checkpoints, and resumes", function()
        local site = on_small_disk({ max_journal_bytes = "1GiB" }, { SINK })
        local host = site.app:start_host()
        site.app:run({ "subscription", "pause", "ext:out" }):succeed()
        write(site, 1, 80)
        host:wait_for("capture is paused")
        assert.is_true(available(site) > 2 * MIB)
        host:wait_for(" holds ")
        site.app:run({ "subscription", "resume", "ext:out" }):succeed()
        assert_delivered(host, 80)
    end)

    for _, moment in ipairs({ "runs", "is down" }) do
        it("prunes and gives room back when another program has filled the disk while the host " .. moment, function()
            local site = on_small_disk()
            local host = site.app:start_host()
            write(site, 1, 20)
            await(site, function(status) return status.events == 20 end)
            site.source.retention = "100ms"
            site:save()
            if moment == "runs" then
                fill(site)
                site.app:run({ "reload" }):succeed()
            else
                host:stop():succeed()
                fill(site)
                site.app:start_host()
            end
            await(site, function(status) return status.earliest_cursor == status.latest_cursor end)
            wait.eventually(function() return available(site) > 8 * MIB end)
            write(site, 21, 21)
            await(site, function(status) return status.events == 21 end)
        end)
    end

    it("goes on storing checkpoints when another program has filled the disk", function()
        local site = on_small_disk({}, { SINK })
        local host = site.app:start_host()
        site.app:run({ "subscription", "pause", "ext:out" }):succeed()
        write(site, 1, 4)
        await(site, function(status) return status.events == 4 end)
        fill(site)
        site.app:run({ "subscription", "resume", "ext:out" }):succeed()
        assert_delivered(host, 4)
        write(site, 5, 8)
        host:wait_for("capture is paused")
        has(site.app:run({ "status" }).stdout, "ext:out")
        os.remove(site.disk .. "/filler")
        assert_delivered(host, 8)
    end)
end)
