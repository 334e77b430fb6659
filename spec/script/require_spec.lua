local uv = require("luv")
local files = require("spec.support.files")
local inside = require("spec.script.inside")

describe("require", function()
    it("finds files under the manifest's folder, and runs each once", function()
        inside.run([[
            expect.same({ name = "lib.util" }, require("lib.util"))
            assert(require("lib.util") == require("lib.util"))
            expect.same({ "package", true }, { require("pkg"), require("nothing") })
            assert(require("json").encode, "a file took a built-in module's place")
        ]], {
            files = {
                ["lib/util.lua"] = "return { name = ... }",
                ["pkg/init.lua"] = "return 'package'",
                ["nothing.lua"] = "",
                ["json.lua"] = "return {}",
            },
        })
    end)

    it("never leaves that folder", function()
        local outside = files.temporary_folder()
        files.write(outside .. "/secret.lua", "return 'secret'")
        local app = inside.project()
        assert(uv.fs_symlink(outside, app:path("linked")))
        inside.run(([[
            for _, name in ipairs({ %q, %q }) do expect.raises("not found", require, name) end
            expect.same(errors.PERMISSION_DENIED, expect.raises("outside", require, "linked.secret"):kind())
            expect.raises("NUL", require, "expect.lua\0")
        ]]):format(outside .. "/secret", "../" .. outside:match("[^/]*$") .. "/secret"), { app = app })
    end)

    it("is narrowed by `modules`", function()
        inside.run([[
            local err = expect.raises("add it to `modules` of app:me", require, "http_client")
            expect.same(errors.PERMISSION_DENIED, err:kind())
        ]], { entry = { modules = { "json", "time" } } })
    end)

    it("lets a file wait while it loads, and makes other tasks wait for it", function()
        inside.run([[
            local other = channel.new(1)
            coroutine.spawn(function() other:send(require("slow")) end)
            assert(require("slow") == other:receive())
            expect.same(1, runs)
        ]], { files = { ["slow.lua"] = "runs = (runs or 0) + 1 require('time').sleep('5ms') return {}" } })
    end)

    it("reports a cycle, also between tasks, and tries a failed file again", function()
        local pause = "require('time').sleep(0) "
        inside.run([[
            expect.raises("module 'a' requires itself", require, "a")
            coroutine.spawn(pcall, require, "b")
            expect.raises("requires itself", require, "a")
            expect.raises("flaky.lua:1: not yet", require, "flaky")
            ready = true
            expect.same(1, require("flaky"))
        ]], {
            files = {
                ["a.lua"] = pause .. "require('b')",
                ["b.lua"] = pause .. "require('a')",
                ["flaky.lua"] = "if not ready then error('not yet') end return 1",
            },
        })
    end)

    it("loads a file with a byte-order mark, CRLF or a #! line as a clean one", function()
        local clean = "\nlocal text = [[a\nb]]\n"
            .. "return { text, select(2, pcall(function() error('here') end)):match(':%d+') }"
        inside.run([[
            for _, name in ipairs({ "clean", "bom", "crlf", "shebang", "é all" }) do
                expect.same({ "a\nb", ":4" }, require(name))
            end
            expect.raises("wide.lua is saved as UTF-16", require, "wide")
            expect.raises("compiled.lua: attempt to load a binary chunk", require, "compiled")
            expect.raises("broken.lua:2:", require, "broken")
        ]], {
            files = {
                ["clean.lua"] = clean,
                ["bom.lua"] = "\239\187\191" .. clean,
                ["crlf.lua"] = clean:gsub("\n", "\r\n"),
                ["shebang.lua"] = "#!/usr/bin/env lua" .. clean,
                ["é all.lua"] = "\239\187\191#!lua" .. clean:gsub("\n", "\r\n"),
                ["wide.lua"] = "\255\254" .. clean:gsub(".", "%0\0"),
                ["compiled.lua"] = string.dump(function() end),
                ["broken.lua"] = "\nreturn +",
            },
        })
    end)
end)
