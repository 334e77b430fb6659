local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local vendor = require("spec.support.vendor")

local function command_names(app)
    local names = {}
    for line in app:run({ "--help" }):succeed().stdout:match("Commands:(.-)\n\n"):gmatch("\n  (%l[^\n]*)") do
        names[#names + 1] = line:match("^%l+ [%l-]+") or line:match("^[%l-]+")
    end
    assert.is_true(#names > 5)
    return names
end

describe("the command line", function()
    local app

    before_each(function() app = project.new() end)

    it("shows the version", function()
        assert.matches("^moontail %d+%.%d+%.%d+\n$", app:run({ "--version" }):succeed().stdout)
    end)

    it("has help with examples for every command, which the manual and the man page list", function()
        app:write("moontail.1", app:run({ "generate", "man" }):succeed().stdout)
        local man = process.run({ "groff", "-man", "-ww", "-Tascii", "-P-cbou", app:path("moontail.1") }):succeed()
        assert.equal("", man.stderr)
        local manual = files.read(files.root .. "/docs/reference/commands.md")
        for _, name in ipairs(command_names(app)) do
            local first, second = name:match("^(%S+) ?([%l-]*)$")
            local help = app:run(process.argv(first, second ~= "" and second or {}, "--help")):succeed().stdout
            local pattern = name:gsub("%-", "%%-")
            assert.matches("^Usage: moontail " .. pattern .. ".*\nExamples:\n.*moontail " .. pattern, help)
            assert.truthy(man.stdout:find("\n   " .. pattern), name .. " is not in the man page")
            assert.truthy(manual:find("`" .. pattern), name .. " is not in docs/reference/commands.md")
        end
    end)

    it("exits 2 for wrong usage, and names what was meant", function()
        for message, words in pairs({
            ["Usage: moontail COMMAND"] = {},
            ["generate man"] = { "generate" },
            ['did you mean "status"?'] = { "stauts" },
            ['did you mean "generate schema"?'] = { "generate", "shema" },
            ['did you mean "--json"?'] = { "status", "--jsno" },
            ["--json takes no value"] = { "status", "--json=1" },
            ["--config needs a value"] = { "run", "-c" },
            ["--config is given twice"] = { "-c", "a", "run", "--config=b" },
            ["too few arguments; usage: moontail exec SCRIPT"] = { "exec" },
            ["too many arguments"] = { "run", "now" },
            ["--log-level is debug"] = { "run", "--log-level", "loud" },
            ["unknown command;"] = { "postgres://u:hunter2@h/d" },
        }) do
            local run = app:run(words)
            assert.same({ 2, "" }, { run.code, run.stdout })
            assert.matches(message, run.stderr, 1, true)
        end
    end)

    it("logs JSON lines at the chosen level, the last error included", function()
        local source = 'local log = require("logger") log:info("quiet") log:warn("loud") error("end", 0)'
        local lines = json.lines(app:try_exec(source, { args = { "--log-format", "json", "--log-level=warn" } }).stderr)
        assert.same({ 2, "loud", "error" }, { #lines, lines[1].msg, lines[2].level })
    end)

    it("completes commands and options in bash", function()
        app:write("completion", app:run({ "generate", "completion" }):succeed().stdout)
        local function complete(...)
            return process.output(process.argv("bash", "-c", [[
                source "$0"; COMP_WORDS=(moontail "$@"); COMP_CWORD=$#
                _moontail moontail "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[*]}"
            ]], app:path("completion"), ...))
        end
        assert.equal("generate", complete("gen"))
        assert.equal("completion man openapi reference schema", complete("-c", "m.yaml", "generate", ""))
        assert.equal("--json", complete("status", "--j"))
        assert.equal("--version", complete("--v"))
        assert.equal("json text", complete("run", "--log-format", ""))
        assert.equal("", complete("exec", ""))
    end)

    it("prints a JSON Schema that agrees with the loader #release", function()
        vendor.debian("python")
        local base = { name = "s", kind = "process.lua", source = "s.lua" }
        local verdicts, paths = {}, {}
        app:write("s.lua", "")
        for i, fields in ipairs({
            { config = { 1 }, lifecycle = { restart = { max_delay = "1m30s", max_attempts = "2" } } },
            { memory_limit = "64MiB", busy_limit = "${env:LIMIT}" },
            { sorce = "s.lua" },
            { kind = "process" },
            { kind = "security.policy" },
            { memory_limit = "lots" },
            { lifecycle = { restart = { max_attempts = -1 } } },
            { lifecycle = { restart = { max_delay = 5 } } },
        }) do
            app:manifest({ process.merged(base, fields) })
            paths[i] = i .. ".json"
            app:write(paths[i], app:read("moontail.yaml"))
            verdicts[i] = app:run({ "check" }, { env = { LIMIT = "2s" } }).code == 0
        end
        assert.same({ true, true, false, false, false, false, false, false }, verdicts)
        assert.same(verdicts, json.decode(process.output(process.argv("/usr/bin/python3", "-c", [[
import json, sys
from jsonschema import Draft7Validator
schema = json.load(sys.stdin)
Draft7Validator.check_schema(schema)
print(json.dumps([Draft7Validator(schema).is_valid(json.load(open(path))) for path in sys.argv[1:] ]))
]], paths), { cwd = app.dir, input = app:run({ "generate", "schema" }):succeed().stdout })))
    end)
end)
