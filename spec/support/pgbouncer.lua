-- A throwaway PgBouncer in front of a database of postgres.lua.
--
--   local pooled = pgbouncer.start(db, [settings])   that database, as reached through the pooler
--
-- It pools transactions, and has max_prepared_statements if its version does. It is Debian's, or the
-- program that MOONTAIL_PGBOUNCER names.
local uv = require("luv")
local files = require("spec.support.files")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")

local pgbouncer = {}

local OWNER = uv.getuid() == 0 and "nobody" or nil -- it refuses to run as root

function pgbouncer.start(db, settings)
    vendor.debian("pgbouncer")
    local program = os.getenv("MOONTAIL_PGBOUNCER") or "/usr/sbin/pgbouncer"
    local minor = tonumber(process.output({ program, "--version" }):match("PgBouncer 1%.(%d+)"))
    local port = tcp.free_port()
    local lines = {
        "[databases]",
        ("%s = host=%s port=%d user=postgres"):format(db.name, db.host, db.port),
        "[pgbouncer]",
    }
    for name, value in pairs(process.merged({
        listen_addr = tcp.host, listen_port = port, unix_socket_dir = "", auth_type = "any",
        pool_mode = "transaction", max_prepared_statements = minor >= 21 and 100 or nil,
    }, settings)) do
        lines[#lines + 1] = ("%s = %s"):format(name, value)
    end
    local dir = files.temporary_folder()
    files.write(dir .. "/pgbouncer.ini", table.concat(lines, "\n") .. "\n")
    process.output({ "chmod", "-R", "a+rX", dir })
    process.start({ program, "pgbouncer.ini" }, { user = OWNER, cwd = dir, stop_signal = "sigkill" })
        :wait_for("process up")
    local pooled = db.server:connect(db.name)
    pooled.port = port
    pooled.url = pooled:url_with({})
    return pooled
end

return pgbouncer
