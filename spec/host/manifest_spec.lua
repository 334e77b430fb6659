local files = require("spec.support.files")
local has = require("spec.support.has")
local json = require("spec.support.json")
local project = require("spec.support.project")

local SHOW_CONFIG = 'print(require("json").encode(...))'

local function refusal(manifest, options)
    local run = project.new(manifest, { ["s.lua"] = "" }):run({ "run" }, options)
    assert.equal(2, run.code, run.stderr)
    return run.stderr
end

--- One script entry on line 2, with more fields on the lines after it.
local function script_with(fields)
    return "entries:\n  - name: s\n    kind: process.lua\n    source: s.lua\n    " .. fields .. "\n"
end

local function config_of(manifest, contents, options)
    local app = project.new(manifest, contents)
    app:write("s.lua", SHOW_CONFIG)
    return app:start_host(options):wait_json(1)[1]
end

describe("a bad manifest", function()
    it("has a policy whose action matches none", function()
        local problems = refusal({ project.policy("p", "deny", { "cdc.*", "cdc.subscibe", "htp*" }, "*") })
        has(problems, 'unknown action "cdc.subscibe"; did you mean "cdc.subscribe"?')
        has(problems, 'unknown action "htp*"')
        assert.is_nil(problems:find("cdc.*", 1, true))
    end)

    it("has all its problems reported at once, each with its line and the nearest valid name", function()
        assert.equal([[
moontail.yaml:1: version: expected one of 1.0, 1, not "3.14159"
moontail.yaml:2: unknown key "namespce"; did you mean "namespace"?
moontail.yaml:5: app:a: unknown kind "proces.lua"; did you mean "process.lua"?
moontail.yaml:8: app:b: unknown key "sorce"; did you mean "source"?
moontail.yaml:9: app:b: memory_limit: expected a size, such as 64MiB or a number of bytes, not "lots"
moontail.yaml:10: app:b: security.policies[1]: there is no entry "app:raeder"; did you mean "app:reader"?
moontail.yaml:10: app:b: security.policies[2]: app:b is a process.lua, not a security.policy; choose from app:reader
moontail.yaml:11: app:b: lifecycle: expected a map, not a list
moontail.yaml:14: app:reader: policy.effect: expected one of allow, deny, not "alow"; did you mean "allow"?
moontail.yaml:14: app:reader: policy: "resources" is required
moontail.yaml:15: duplicate key "kind", first on line 13
moontail.yaml:16: app:b: duplicate name, first on line 6
]], refusal([[
version: 3.14159
namespce: app
entries:
  - name: a
    kind: proces.lua
  - name: b
    kind: process.lua
    sorce: s.lua
    memory_limit: lots
    security: {policies: ["app:raeder", "app:b"]}
    lifecycle: [1]
  - name: reader
    kind: security.policy
    policy: {effect: alow, actions: a}
    kind: security.policy
  - {name: b, kind: process.lua, source: s.lua}
]]))
    end)

    it("is reported as the manual shows", function()
        local page = files.read(files.root .. "/docs/reference/manifest.md")
        local example, report = page:match("```yaml\n(.-)```.-```\n(.-)```")
        example = example:gsub("slot_name", "slotname"):gsub("app:reader", "app:raeder"):gsub("audit.lua", "s.lua")
        assert.equal(report, refusal(example, { env = { DATABASE_URL = "postgres:///shop" } }))
    end)

    for what, case in pairs({
        ["a duration with no unit"] = { "lifecycle: {restart: {max_delay: 5}}", "such as 250ms" },
        ["a number out of range"] = { "lifecycle: {restart: {max_attempts: -1}}", "expected at least 0" },
        ["a word for a boolean"] = { "lifecycle: {auto_start: maybe}", "expected true or false" },
        ["a variable that is not set"] = { "method: ${env:MOONTAIL_UNSET}", "variable MOONTAIL_UNSET is not set" },
        ["a secret file that is missing"] = { "method: ${file:nope}", "cannot read the file nope" },
        ["a shell's way to name a variable"] = { "method: ${HOME}", "write ${env:NAME}" },
        ["a substitution unquoted in braces"] = { "config: {a: ${env:HOME}}", 'quote it: "${env:NAME}"' },
        ["an unquoted star"] = { "modules: [*]", "quote a value that begins with *" },
        ["a missing space after a colon"] = { "lifecycle: {auto_start:false}", 'put a space after "auto_start:"' },
        ["a NUL"] = { 'method: "a\\0b"', "NUL" },
        ["text that is not UTF-8"] = { "method: caf\xe9 au lait", "save the file as UTF-8" },
        ["a tag"] = { "method: !secret x", "tags are not supported" },
    }) do
        it("is refused for " .. what, function()
            local message = refusal(script_with(case[1]))
            has(message, "moontail.yaml:5: ")
            has(message, case[2])
        end)
    end

    it("is refused when it is empty, missing, two documents or has odd spaces", function()
        has(refusal(""), "the manifest is empty")
        has(refusal("entries: []\n---\nentries: []\n"), ":3: a manifest is one YAML document")
        has(refusal("entries:\n\t- name: a\n"), "indent with spaces")
        has(refusal("version:\u{A0}1.0\nentries: []\n"), "no-break space")
        local run = project.new():run({ "run", "-c", "nope.yaml" })
        assert.equal(2, run.code)
        has(run.stderr, "nope.yaml: cannot read the manifest: No such file")
    end)

    it("is refused for a name that could be a path", function()
        has(refusal({ { name = "../x", kind = "process.lua", source = "s.lua" } }), "name: expected a name of")
    end)

    it("is refused for a script, or a file that it requires, that is missing or does not compile", function()
        has(refusal({ { name = "s", kind = "process.lua", source = "nope.lua" } }), "nope.lua")
        local app = project.new(script_with(""), { ["s.lua"] = 'require("lib.a")', ["lib/a.lua"] = "\nx = = 1" })
        local run = app:run({ "check" })
        assert.equal(2, run.code)
        has(run.stderr, "a.lua:2:")
    end)

    it("never has a secret repeated", function()
        local message = refusal(script_with(table.concat({
            "memory_limit: ${env:SECRET}",
            'security: {policies: "${env:SECRET}"}',
            "busy_limit: postgres://u:hunter2@h/d",
            "lifecycle: {auto_start: postgres://u:x,hunter2@h/d}",
        }, "\n    ")), { env = { SECRET = "hunter2" } })
        assert.equal(5, select(2, message:gsub("\n", "")), message)
        assert.is_nil(message:find("hunter2"))
    end)

    it("is refused past the limits of size, nesting, aliases and problems", function()
        has(refusal("#" .. ("x"):rep(5 << 20)), "larger than the limit of 4 MiB")
        has(refusal("entries: " .. ("["):rep(1000000)), "nested more than 64 levels")
        local wide, deep = { "a0: &a0 [x, x]" }, { "a0: &a0 []" }
        for i = 1, 100 do
            wide[i + 1] = ("a%d: &a%d [*a%d, *a%d]"):format(i, i, i - 1, i - 1)
            deep[i + 1] = ("a%d: &a%d [*a%d]"):format(i, i, i - 1)
        end
        has(refusal(table.concat(wide, "\n")), "too large with its aliases expanded")
        has(refusal(table.concat(deep, "\n")), "nested more than 64 levels")
        local repeated = project.new(script_with("method: " .. ("${file:big}"):rep(9)), { big = ("x"):rep(1 << 20) })
        has(repeated:run({ "run" }).stderr, "secret files come to more than the limit")
        has(refusal("a: &a [*a]"), "an alias has no anchor")
        has(refusal("entries: [" .. ("1,"):rep(1000) .. "]"), "stopped at 50 problems")
    end)
end)

describe("a manifest", function()
    it("hands a script its config exactly", function()
        assert.same({
            big = 9007199254740993, least = math.mininteger, ratio = 0.1, quoted = "12", padded = "007", on = true,
            word = "no", nothing = json.null, list = { 1, "two", {} }, text = 'a"\\\n\té', template = "${name}",
        }, config_of(script_with([[config:
      big: 9007199254740993
      least: -9223372036854775808
      ratio: 0.1
      quoted: "12"
      padded: 007
      on: true
      word: no
      nothing: ~
      list: [1, two, []
        ]
      text: "a\"\\\n\té"
      template: ${name}]])))
    end)

    it("reads variables and secret files once, without the file's last line break", function()
        assert.same({ "a-${env:B}-b", "s3cret", "two\nlines", "${env:A}" }, config_of(
            script_with('config: ["a-${env:A}-b", "${file:windows}", "${file:keys/unix}", "$${env:A}"]'),
            { windows = "\u{FEFF}s3cret\r\n", ["keys/unix"] = "two\nlines\n" },
            { env = { A = "${env:B}" } }
        ))
    end)

    it("takes anchors and merges", function()
        assert.same({ a = 1, b = 3 }, config_of([[
entries:
  - &base {name: off, kind: process.lua, source: s.lua, lifecycle: {auto_start: no}, config: &c {a: 1, b: 2}}
  - {<<: *base, name: on, lifecycle: {}, config: {<<: *c, b: 3}}
]]))
    end)

    local clean = 'version: 1.0\n' .. script_with('config: {name: é}\n    lifecycle: {restart: {max_attempts: "3"}}')
    for how, text in pairs({
        ["with CRLF"] = clean:gsub("\n", "\r\n"),
        ["with a byte-order mark"] = "\u{FEFF}" .. clean,
        ["as UTF-16"] = "\xff\xfe" .. clean:gsub(utf8.charpattern, function(character)
            return string.pack("<I2", utf8.codepoint(character))
        end),
        ["between document markers"] = "---\n" .. clean .. "---\n",
    }) do
        it("reads the same " .. how, function()
            assert.same({ name = "é" }, config_of(text))
        end)
    end

    it("has paths relative to itself, spaces and accents included", function()
        local app = project.new("", {
            ["café au lait/m.yaml"] = "state_dir: état/a b\n"
                .. "entries: [{name: s, kind: process.lua, source: 'file://é 1.lua'}]",
            ["café au lait/é 1.lua"] = 'print("ran")',
        })
        app:start_host({ args = { "-c", "café au lait/m.yaml" } }):wait_for("ran")
        assert.truthy(app:read("café au lait/état/a b/state.db"))
    end)
end)
