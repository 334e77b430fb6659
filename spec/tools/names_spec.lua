local files = require("spec.support.files")
local process = require("spec.support.process")
local project = require("spec.support.project")

local function findings(name, text)
    local app = project.new({}, { [name] = text })
    local command = 'cd "$0" && lua5.4 tools/names.lua "$1"; echo "exit $?"'
    return process.output({ "sh", "-c", command, files.root, app:path(name) })
end

describe("lint's check of names", function()
    it("passes declared settings and listed codes", function()
        assert.equal("exit 0\n", findings("a.c", [[
void f(void) { config_text(c, "slot_name"); json_get(c, "any"); error_with_code(error_new(1, "a, (b"), "GAP"); }]]))
    end)

    it("fails on a mistyped setting, also one that goes through a helper", function()
        local found = findings("a.c", [[

static int limit(struct server *server, const char *name) {
    return config_integer(server->limits, name);
}
void f(void) {
    limit(server, "conections");
    config_text(config_get(c, "tls"), is_key ? "key" : "crt");
}]])
        assert.matches('a.c:6: no schema declares the setting "conections"', found, 1, true)
        assert.matches('a.c:7: no schema declares the setting "crt"', found, 1, true)
        assert.matches("exit 1", found)
    end)

    it("fails on a code that is not listed, in C and in Lua", function()
        assert.matches("code CURSOR_EXPIRD\nexit 1", findings("a.c", 'error_has_code(error, "CURSOR_EXPIRD");'))
        assert.matches("code FORBIDEN\nexit 1", findings("a.lua", 'refuse("FORBIDEN", "no")'))
        assert.matches("code OUTTAGE\nexit 1", findings("a.lua", 'fail({ code = "OUTTAGE" })'))
    end)
end)
