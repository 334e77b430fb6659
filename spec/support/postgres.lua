-- Throwaway Postgres servers on loopback, with wal_level=logical and the superuser "postgres".
-- They are Debian's version, or the one that MOONTAIL_POSTGRES names.
--
--   local db = postgres.database([options])   a fresh database on this spec file's shared server,
--                                             dropped with its slots when the test ends. options is
--                                             SQL, such as "ENCODING 'LATIN1' LOCALE 'C'". Roles
--                                             belong to the server and stay: give each its own name.
--   db.url  db.name  db.host  db.port  db.server
--   db:url_with({ user, password, port, query })   for another role, or through a proxy
--   db:sql(text)     runs statements and returns their output ("a|b" lines); raises on an error
--   db:try(text)     the finished Process, whatever its code
--   db:query(text)   the rows of one SELECT, as tables of to_json() values; NULL is json.null
--   db:value(text)   the single value of a one-column SELECT, or nil for no rows
--   db:session()     see session.lua
--   db:pgbench(args)  db:start_pgbench(args)   a finished or running Process
--
--   local server = postgres.start([options])  a private server, with the options
--       version   14 to 18
--       settings  { name = value }
--       hba       lines that go before the default (trust) in pg_hba.conf
--       files     { name = text } for the data folder, such as TLS keys
--       env       for the server, such as LOCPATH
--   server.port  server.dir (also holds its socket)  server.data  server.version
--   server:database([options])  server:connect(name)  server:sql(text)  server:program(name)
--   server:stop([mode])  server:start()  server:restart([mode])   mode: fast, smart or immediate
--   server:configure(settings)                writes them and reloads
--   server:basebackup([options])              a running copy; the options above, and standby (with
--                                             slot), port, start = false
--   server:promote()
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local session = require("spec.support.session")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local postgres = {}

local OWNER = uv.getuid() == 0 and "nobody" or nil -- Postgres refuses to run as root
local CLIENT_ENV = { PGCLIENTENCODING = "UTF8", PGOPTIONS = false, PGSERVICE = false }
local STOP_SIGNALS = { smart = "sigterm", fast = "sigint", immediate = "sigquit" }
local DEFAULTS = {
    listen_addresses = tcp.host,
    wal_level = "logical",
    fsync = "off",
    autovacuum = "off", -- which would write WAL and take locks at times of its own
    max_replication_slots = 40,
    max_wal_senders = 40,
    max_prepared_transactions = 10,
    shared_buffers = "32MB",
    dynamic_shared_memory_type = "mmap",
    timezone = "UTC",
}

local Database = {}
Database.__index = Database

function Database:url_with(options)
    return ("postgres://%s%s@%s:%d/%s%s"):format(
        options.user or "postgres",
        options.password and ":" .. options.password or "",
        self.host,
        options.port or self.port,
        self.name,
        options.query and "?" .. options.query or ""
    )
end

function Database:psql()
    return { self.server:program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.url }
end

function Database:try(text, seconds)
    return process.run(self:psql(), { input = text, env = CLIENT_ENV, timeout = seconds })
end

function Database:sql(text, seconds)
    return (self:try(text, seconds):succeed().stdout:gsub("\n$", ""))
end

function Database:query(text)
    local wrapper = "WITH result_row AS (%s\n) SELECT coalesce(json_agg(result_row), '[]') FROM result_row"
    return json.decode(self:sql(wrapper:format((text:gsub(";%s*$", "")))))
end

function Database:value(text)
    return (select(2, next(self:query(text)[1] or {})))
end

function Database:session()
    return session.open(self:psql(), "\\echo", CLIENT_ENV)
end

function Database:start_pgbench(args)
    return process.start(process.argv(self.server:program("pgbench"), args, self.url), { env = CLIENT_ENV })
end

function Database:pgbench(args, seconds)
    return self:start_pgbench(args):succeed(seconds)
end

local Server = {}
Server.__index = Server

function Server:program(name)
    return self.bin .. "/" .. name
end

function Server:as_owner(argv)
    return process.output(argv, { user = OWNER, cwd = self.dir, timeout = 600 })
end

function Server:write(name, text)
    process.output({ "sh", "-c", 'umask 077 && cat > "$0"', name }, { user = OWNER, cwd = self.data, input = text })
end

function Server:connect(name)
    local db = setmetatable({ server = self, name = name, host = self.host or tcp.host, port = self.port }, Database)
    db.url = db:url_with({})
    return db
end

function Server:sql(text)
    return self:connect("postgres"):sql(text)
end

function Server:database(options)
    self.databases = self.databases + 1
    local name = "test_" .. self.databases
    self:sql(("CREATE DATABASE %s TEMPLATE template0 %s"):format(name, options or ""))
    return self:connect(name)
end

function Server:start()
    -- The server belongs to the scope that created it, whichever test restarts it.
    self.process = cleanup.at_exit(function()
        return process.start({ self:program("postgres"), "-D", self.data }, {
            user = OWNER,
            cwd = self.dir,
            env = self.env,
            stop_signal = STOP_SIGNALS.immediate,
        })
    end)
    wait.eventually(function()
        local state = files.read(self.data .. "/postmaster.pid") or ""
        return self.process:ended() or state:find("^" .. self.process.pid .. "\n.*\nready")
    end, "Postgres to start")
    assert(not self.process.code, self.process:describe())
    return self
end

function Server:stop(mode)
    self.process:stop(STOP_SIGNALS[mode or "fast"])
end

function Server:restart(mode)
    self:stop(mode)
    return self:start()
end

function Server:configure(settings)
    self.settings = process.merged(self.settings, settings)
    local lines = {}
    for name, value in pairs(self.settings) do
        lines[#lines + 1] = ("%s = '%s'\n"):format(name, (tostring(value):gsub("'", "''")))
    end
    self:write("postgresql.conf", table.concat(lines))
    if self.process and not self.process.code then
        local before = self:sql("SELECT pg_conf_load_time()")
        self.process:signal("sighup")
        wait.eventually(function() return self:sql("SELECT pg_conf_load_time()") ~= before end, "a reload")
        self:sql("CHECKPOINT") -- the checkpointer applies synchronous_standby_names for all sessions
    end
end

function Server:promote()
    assert(self:sql("SELECT pg_promote()") == "t", "the standby was not promoted")
end

-- fill(server) creates the data folder.
local function new_server(bin, options, fill)
    local self = setmetatable({ bin = bin, dir = files.temporary_folder(), databases = 0, env = options.env }, Server)
    self.data, self.port = self.dir .. "/data", options.port or tcp.free_port()
    if OWNER then
        process.output({ "chown", OWNER, self.dir })
    end
    cleanup.defer(function()
        if self.process then
            self:stop("immediate")
        end
    end)
    fill(self)
    self.version = tonumber(files.read(self.data .. "/PG_VERSION"))
    for name, text in pairs(options.files or {}) do
        self:write(name, text)
    end
    if options.hba then
        local hba = table.concat(process.argv(options.hba), "\n")
        self:write("pg_hba.conf", hba .. "\n" .. files.read(self.data .. "/pg_hba.conf"))
    end
    self.settings = process.merged(DEFAULTS, options.settings)
    self:configure({ port = self.port, unix_socket_directories = self.dir })
    return options.start == false and self or self:start()
end

function Server:basebackup(options)
    options = process.merged(options or {})
    options.settings = process.merged(self.settings, options.settings)
    local standby = process.argv(options.standby and "-R" or {}, options.slot and { "-C", "-S", options.slot } or {})
    local backup = new_server(self.bin, options, function(copy)
        copy:as_owner(process.argv(self:program("pg_basebackup"), "--no-sync", "--checkpoint=fast", standby,
            "-D", copy.data, "-d", self:connect("postgres").url))
    end)
    backup.databases = self.databases
    return backup
end

-- initdb takes a second, so each version's result is kept and copied.
local function initialize(server)
    local version = process.output({ server:program("postgres"), "--version" }):match("%d[%d.]*")
    local template = ("%s/cluster-%s-%s"):format(vendor.install("cache"), version, server.bin:gsub("%W", ""))
    if uv.fs_stat(template) then
        return server:as_owner({ "cp", "-a", template, server.data })
    end
    server:as_owner({ server:program("initdb"), "--no-sync", "--auth=trust", "--username=postgres",
        "--encoding=UTF8", "--locale=C.UTF-8", server.data })
    -- Postgres 14 begins its statistics at its first start. If that came long after initdb, it would look like a crash.
    server:as_owner({ server:program("pg_ctl"), "start", "-D", server.data, "-l", "/dev/null",
        "-o", "-c listen_addresses= -c fsync=off -k " .. server.dir })
    server:as_owner({ server:program("pg_ctl"), "stop", "-D", server.data })
    local draft = template .. "." .. server.port
    process.output({ "cp", "-a", server.data, draft })
    if not uv.fs_rename(draft, template) then -- another spec was first
        process.output({ "rm", "-rf", draft })
    end
end

function postgres.start(options)
    options = options or {}
    local bin = vendor.install("postgres", options.version or os.getenv("MOONTAIL_POSTGRES"))
    return new_server(bin, options, initialize)
end

local shared

-- Dropping a database drops its slots too, once they are idle.
local DROP = [[
    SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = '%s';
    DROP DATABASE %s WITH (FORCE)]]

local function drop(db)
    wait.passes(function() shared:sql(DROP:format(db.name, db.name)) end, "the database to be dropped")
end

function postgres.database(options)
    shared = shared or cleanup.at_exit(postgres.start)
    local db = shared:database(options)
    cleanup.defer(function() drop(db) end)
    return db
end

return postgres
