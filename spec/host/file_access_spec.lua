-- What `moontail check` says of files and folders that the host could not use, or not share.
local uv = require("luv")
local process = require("spec.support.process")
local project = require("spec.support.project")

describe("check", function()
    it("tells a directory that can be created from one that cannot, and creates neither", function()
        local app = project.new({
            { name = "new", kind = "fs.directory", directory = "a/b/c" },
            { name = "blocked", kind = "fs.directory", directory = "notes/a/b" },
        }, { notes = "" })
        local check = app:run({ "check" })
        assert.equal(1, check.code)
        assert.matches("ok +app:new", check.stdout)
        assert.matches("problem +app:blocked: cannot create %S*notes/a/b; set `directory`", check.stdout)
        assert.is_nil((uv.fs_stat(app:path("a"))))
    end)

    -- Only root can set up files of two other users.
    if uv.getuid() == 0 then
        it("warns when SQLite's files beside a database would lock out its owner", function()
            local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = "app.db" } })
            app:sqlite("app.db"):sql("CREATE TABLE t (id)")
            local function check_after(setup)
                process.output({ "sh", "-ec", setup, project.binary }, { cwd = app.dir })
                return process.output({ "./moontail", "check" },
                    { cwd = app.dir, user = "nobody", env = { TMPDIR = "." } })
            end
            assert.matches("can lock out its owner, daemon.*chmod g%+s",
                check_after('cp "$0" .; chown daemon:nogroup app.db; chmod 664 app.db; chmod 777 .'))
            assert.matches("0 problems, 0 warnings", check_after("chgrp daemon .; chmod g+s ."))
        end)
    end
end)
