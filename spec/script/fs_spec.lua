local uv = require("luv")
local files = require("spec.support.files")
local inside = require("spec.script.inside")
local process = require("spec.support.process")

local ENTRIES = { { name = "out", kind = "fs.directory", directory = "data/out" } }
local OPEN = 'local dir = assert(require("fs").get("app:out")) '

describe("fs", function()
    it("writes, appends, reads, truncates and renames", function()
        local app = inside.project(ENTRIES)
        inside.run(OPEN .. [[
            expect.same({ 3, 7 }, { dir:append("log", "a\0\n"), dir:append("log", "torn") })
            expect.same({ "a\0\ntorn", "torn", "to", "" },
                { dir:read("log"), dir:read("log", 3), dir:read("log", 3, 2), dir:read("log", 99) })
            assert(dir:truncate("log", 3) and dir:sync("log") and dir:sync())
            assert(dir:mkdir("old/2024/") and dir:mkdir("old/2024") and dir:rename("log", "old/2024/é log"))
            assert(dir:write("state", "long text") and dir:write("state", "short"))
            local record = dir:stat("state")
            expect.same({ "state", "file", 5 }, { record.name, record.type, record.size })
            assert(math.abs(record.modified - os.time()) < 600)
            local listed = dir:list()
            expect.same({ 2, "old", "directory", record }, { #listed, listed[1].name, listed[1].type, listed[2] })
            assert(dir:mkdir("empty") and dir:write("gone", ""))
            expect.same("[]", json.encode(dir:list("empty")))
            assert(dir:remove("empty") and dir:remove("gone") and #dir:list() == 2)
        ]], { app = app })
        assert.same({ "a\0\n", "short" }, { app:read("data/out/old/2024/é log"), app:read("data/out/state") })
    end)

    it("names the cause of a failure", function()
        local app = inside.project(ENTRIES, { ["data/out/folder/file"] = "x" })
        process.output({ "mkfifo", app:path("data/out/pipe") })
        inside.run(OPEN .. [[
            expect.fails(errors.NOT_FOUND, "cannot read absent", dir:read("absent"))
            expect.fails(errors.NOT_FOUND, "cannot stat absent", dir:stat("absent"))
            expect.fails(errors.NOT_FOUND, "cannot write absent/file", dir:write("absent/file", ""))
            expect.fails(errors.INVALID, "directory", dir:write("folder", ""))
            expect.fails(errors.INVALID, "not a regular file", dir:read("pipe"))
            expect.fails(errors.INVALID, "not a regular file", dir:append("pipe", "x"))
            expect.fails(errors.CONFLICT, "not empty", dir:remove("folder"))
            expect.raises("NUL", dir.read, dir, "folder/file\0")
            expect.raises("negative", dir.truncate, dir, "folder/file", -1)
            expect.same(2, #dir:list())
        ]], { app = app })
    end)

    it("never reaches outside its directory", function()
        local app = inside.project(ENTRIES, { ["data/secret"] = "secret", ["data/out/inner"] = "inner" })
        for name, target in pairs({ up = "..", link = "../secret", dangling = "../new", near = "inner" }) do
            assert(uv.fs_symlink(target, app:path("data/out/" .. name)))
        end
        inside.run(OPEN .. ("local absolute = %q"):format(app:path("data/secret")) .. [[
            local function refused(...) expect.fails(errors.PERMISSION_DENIED, "outside the directory", ...) end
            for _, path in ipairs({ "../secret", "up/secret", "up/new", absolute, "link", "dangling", ".." }) do
                refused(dir:read(path))
                refused(dir:write(path, "x"))
                refused(dir:append(path, "x"))
                refused(dir:truncate(path, 0))
                refused(dir:sync(path))
                refused(dir:stat(path))
                refused(dir:list(path))
                refused(dir:mkdir(path))
            end
            for _, path in ipairs({ "../secret", "up/secret", absolute }) do
                refused(dir:rename(path, "stolen"))
                refused(dir:rename("inner", path))
                refused(dir:remove(path))
            end
            assert(not dir:rename("..", "stolen") and not dir:remove(".."))
            expect.same("inner", dir:read("near"))
        ]], { app = app })
        assert.same({ "secret" }, { app:read("data/secret"), files.read(app:path("data/new")) })
    end)

    it("needs fs.get, and holds a read to the memory limit", function()
        inside.run(OPEN .. [[
            local fs = require("fs")
            expect.fails(errors.PERMISSION_DENIED, "fs.get", fs.get("app:other"))
            expect.fails(errors.NOT_FOUND, "no fs.directory entry", fs.get("app:me"))
            assert(dir:write("huge", "") and dir:truncate("huge", 1 << 32))
            expect.fails(errors.INVALID, "memory_limit", dir:read("huge"))
            expect.same("\0", dir:read("huge", (1 << 32) - 1))
        ]], { entries = ENTRIES, allow = { ["fs.get"] = { "app:out", "app:me" } } })
    end)

    it("finishes, in order, the calls that a script leaves behind", function()
        local app = inside.project(ENTRIES)
        inside.run(OPEN .. [[
            for i = 1, 9 do coroutine.spawn(dir.append, dir, "log", i) end
            time.sleep(0)
        ]], { app = app })
        assert.equal("123456789", app:read("data/out/log"))
    end)
end)
