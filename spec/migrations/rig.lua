-- An application's database with a mirror in Postgres, one in SQLite, and projections. It keeps the history of what
-- was done to it (see history.lua), and a failure reports the part that matters.
--
--   local rig = rigs.new(setup, [options])   setup is a key of rigs.SETUPS. The options are
--       server      the Postgres server, in place of the shared one
--       projected   tables that each get a projection, of their column c3 by c2
--       seed        for the report of a failure
--   rig:play(line)     a statement, which is sent without waiting, or a directive
--   rig:replay(text)   each line of a history
--   rig:ask(query)     waits for what was sent, and gives the query's output, on the application's connection
--   rig:check([lasts])   what "-- check" does
--   rig.source  rig.engine  rig.app  rig.host (nil while it is down)
local contents = require("spec.migrations.contents")
local files = require("spec.support.files")
local history = require("spec.migrations.history")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local support = require("spec.support.rig")
local wait = require("spec.support.wait")

local rigs = {}

rigs.SETUPS = {
    schema = { engine = "postgres", source = { tables = { "public.*" } } },
    publication = {
        engine = "postgres",
        source = { publication = "listed", status_interval = "50ms" },
        sql = "CREATE PUBLICATION listed WITH (publish_via_partition_root)",
    },
    triggers = { engine = "sqlite", source = { tables = { "main.*" } } },
}

-- How long a migration may go unseen.
local NOTICE_SECONDS = 5
local PRINTED_LINES = 70
local RETRY = { initial_delay = "50ms", max_delay = "500ms" }
local EMPTY = { null = true, ["false"] = true, ["0"] = true, ["[]"] = true, ["{}"] = true }
local DIGESTS = {
    postgres = "sum(hashtext(c3::text))",
    sqlite = "sum(length(quote(c3)) * unicode(substr(quote(c3), -2)) + unicode(substr(quote(c3), -1)))",
}

local Rig = {}
Rig.__index = Rig

local function mirror_entry(engine)
    return {
        name = "to_" .. engine,
        kind = "cdc.sink",
        from = "app:changes",
        use = "sql",
        config = { db = "app:" .. engine },
        capabilities = { "cdc:subscribe:*", "db:app:" .. engine },
        snapshot = true,
        retry = RETRY,
    }
end

local function projection_entry(engine, name)
    return {
        name = name,
        kind = "cdc.projection",
        group_id = name,
        from = "app:changes",
        db = "app:source",
        tables = { [name] = "c2" },
        key = "c2",
        query = ("SELECT count(*) AS n, %s AS digest FROM %s WHERE c2 = $1 GROUP BY c2"):format(DIGESTS[engine], name),
        retry = RETRY,
        lifecycle = { restart = RETRY },
    }
end

-- The application and moontail share a role that owns the database and is no superuser.
local function make_owner(db)
    db:sql(("CREATE ROLE $ LOGIN REPLICATION; ALTER DATABASE $ OWNER TO $"):gsub("%$", db.name) .. "")
    db.url = db:url_with({ user = db.name })
end

function rigs.new(setup, options)
    options = options or {}
    local self = setmetatable({ lines = {}, logs = {}, mirrors = {}, projected = {}, retired = {} }, Rig)
    self.setup, self.seed, self.app, self.engine = setup, options.seed, project.new(), rigs.SETUPS[setup].engine
    local entries = {}
    local function database(engine, name)
        local db, entry = support.database(self.app, engine, name,
            engine == "postgres" and options.server and options.server:database() or nil)
        table.insert(entries, entry)
        return db, entry
    end
    local source, entry = database(self.engine, "source")
    if source.url then
        make_owner(source)
        entry.url = source.url
    end
    source:sql(rigs.SETUPS[setup].sql or "")
    self.source = source
    table.insert(entries, process.merged(support.source(source, entry, not source.url and {} or nil),
        process.merged({ lifecycle = { restart = RETRY } }, rigs.SETUPS[setup].source)))
    for _, engine in ipairs({ "postgres", "sqlite" }) do
        self.mirrors[engine] = database(engine, engine)
        table.insert(entries, mirror_entry(engine))
    end
    for _, name in ipairs(options.projected or {}) do
        self.projected[name] = true
        table.insert(entries, projection_entry(self.engine, name))
    end
    self.app:manifest(entries)
    return self
end

-- Raises an error with the history of the tables in the set `names`, or of all, and saves that for a replay,
-- with the whole history, the hosts' logs and the journal's events beside it.
function Rig:fail(problem, names)
    local lines = next(names or {}) and history.slice(self.lines, names, self.projected) or self.lines
    local path = ("%s/build/history-%s-%s.sql"):format(files.root, self.setup, self.seed or "replayed")
    files.write(path, table.concat(lines, ";\n"):gsub("(\n%-%- %a+);", "%1") .. "\n")
    files.write(path:gsub("sql$", "whole.sql"), table.concat(self.lines, "\n"))
    files.write(path:gsub("sql$", "log"), table.concat(self.logs) .. (self.host and self.host.stderr or ""))
    if self.host then
        local ops = "insert,update,delete,truncate,schema"
        local tail = self.app:start({ "tail", "changes", "--since", "1d", "--ops", ops })
        wait.sleep(1)
        files.write(path:gsub("sql$", "jsonl"), tail:stop().stdout)
    end
    local report = "%s\nWith MOONTAIL_SEED=%s, the history ends thus. MOONTAIL_HISTORY=%s replays its %d lines.\n%s"
    local ending = table.concat(lines, "\n", math.max(1, #lines - PRINTED_LINES))
    error(report:format(problem, self.seed, path, #lines, ending), 0)
end

function Rig:ask(query)
    self.session = self.session or self.source:session()
    local ok, answer = pcall(self.session.sql, self.session, query)
    if not ok then
        self:fail("a statement of the application failed: " .. self.session.shell.stderr:sub(-500))
    end
    return answer
end

-- What status shows that is not healthy and idle, as a list, and a text that changes whenever anything is delivered.
function Rig:activity()
    local status = self.app:run({ "status", "--json" }):succeed():json()[1]
    local busy, progress = {}, {}
    local function note(item, fields, is_calm)
        local shown = { item.id, item.state }
        for _, field in ipairs(fields) do
            local text = json.encode(item[field] or json.null)
            shown[#shown + 1] = not EMPTY[text] and field .. "=" .. text or nil
        end
        busy[#busy + 1] = not (is_calm and #shown == 2) and table.concat(shown, " ", 1, math.min(#shown, 3)) or nil
        progress[#progress + 1] = json.encode({ item.events or 0, item.delivered or 0, item.restarts or 0 })
    end
    for _, entry in ipairs(status.entries) do
        note(entry, { "error", "waiting", "failed", "rebuilding" }, entry.state == "running")
    end
    for _, subscription in ipairs(status.subscriptions) do
        -- A table that is dropped while it is out of the publication stays listed. Any other is still compared.
        local needs = subscription.needs_backfill or {}
        for i = #needs, 1, -1 do
            if needs[i].reason:find("cannot capture") and history.unpublished(self.lines)[needs[i].table:sub(8)]
                and self.source:sql(("SELECT to_regclass('%s')"):format(needs[i].table)) == "" then
                table.remove(needs, i)
            end
        end
        note(subscription, { "error", "backfill", "snapshot", "needs_backfill" },
            subscription.state == "active" and subscription.lag.events == 0)
    end
    return busy, table.concat(progress)
end

local DRIFT = [[
    WITH wanted AS (SELECT CAST(c2 AS text) AS c2, count(*) AS n, $DIGEST AS digest FROM $TABLE
                    WHERE c2 IS NOT NULL GROUP BY $TABLE.c2),
         found AS (SELECT CAST(c2 AS text) AS c2, n, digest FROM mat_$TABLE)
    SELECT 'lacks', * FROM (SELECT * FROM wanted EXCEPT SELECT * FROM found) AS lacking
    UNION ALL SELECT 'has', * FROM (SELECT * FROM found EXCEPT SELECT * FROM wanted) AS extra
    UNION ALL SELECT 'has twice', c2, NULL, NULL FROM found GROUP BY c2 HAVING count(*) > 1]]

-- How the copies differ from the source, as a list, and the set of the tables concerned. A mirror keeps its copy of a
-- table that left the publication, and sets that aside if the name is needed. The third result is the set of those.
function Rig:differences(source)
    local found, names, retired = {}, {}, {}
    local unpublished = history.unpublished(self.lines)
    for engine, db in pairs(self.mirrors) do
        local ok, copy = pcall(contents.read, db) -- the mirror may alter a table while it is read
        found[#found + 1] = not ok and copy or nil
        for name, difference in pairs(ok and contents.differences(source, copy) or {}) do
            local first_name = name:gsub("_dropped_.*", "")
            local may_stay = unpublished[first_name] or self.retired[first_name] or self.retired[name]
            if may_stay and not source.tables[name] then
                retired[name] = true
            else
                found[#found + 1] = ("in the %s mirror, %s %s"):format(engine, name, difference)
                names[first_name] = true
            end
        end
    end
    for name in pairs(self.projected) do
        local drift = self.source:try((DRIFT:gsub("%$(%u+)", { DIGEST = DIGESTS[self.engine], TABLE = name })))
        if drift.code ~= 0 or drift.stdout ~= "" then
            found[#found + 1], names[name] = ("mat_%s %s%s"):format(name, drift.stdout, drift.stderr), true
        end
    end
    return found, names, retired
end

-- The copies must come to equal the source under a calm status. Once a migration has had time to be seen, a calm
-- status over copies that differ fails at once. With `lasts`, they must still be equal at that time.
function Rig:check(lasts)
    table.insert(self.lines, "-- check")
    self:ask("")
    self.session:close() -- its output would otherwise pile up
    self.session = nil
    local began, source = wait.now(), contents.read(self.source)
    while true do
        local waited = wait.now() - began
        local busy, progress = self:activity()
        if not busy[1] or waited > wait.deadline then
            local found, names, retired = self:differences(source)
            local busy_after, progress_after = self:activity()
            local was_calm = not busy[1] and not busy_after[1] and progress == progress_after
            if was_calm and not found[1] and (waited > NOTICE_SECONDS or not lasts) then
                self.retired = retired
                return
            elseif was_calm and waited > NOTICE_SECONDS then
                self:fail("status is healthy and idle, but " .. table.concat(found, "\n"), names)
            elseif waited > wait.deadline then
                -- What blocks a copy holds back its other tables too, so the history is of those that status names.
                local blocked = {}
                for name in table.concat(busy):gmatch("%f[%w]t%d+") do
                    blocked[name] = true
                end
                self:fail("the host does not settle:\n" .. table.concat(busy, "\n"), blocked)
            end
        end
        wait.sleep(0.4)
    end
end

function Rig:play(line)
    if line == "-- check" then
        return self:check()
    end
    table.insert(self.lines, line)
    if not line:find("^%-%-") then
        self.session = self.session or self.source:session()
        return self.session:send(line)
    end
    self:ask("")
    if line == "-- start" then
        self.host = self.app:start_host()
    elseif line == "-- pause" then
        wait.sleep(0.1)
    else
        local host = line == "-- stop" and self.host:stop():succeed() or self.host:kill()
        table.insert(self.logs, host.stderr .. line .. "\n")
        host.described, self.host = true, nil -- only the last host's log is worth printing after a failure
    end
end

function Rig:replay(text)
    for _, line in ipairs(history.parse(text)) do
        self:play(line)
    end
end

return rigs
