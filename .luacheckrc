std = "lua54"
max_line_length = 120
self = false
exclude_files = { "build" }
read_globals = { "errors", "channel", coroutine = { fields = { "spawn" } } }

files["spec"] = { std = "+busted" }
files["**/*.d.lua"] = {
    unused = false,
    globals = { "errors", "channel", "coroutine" },
    max_line_length = false,
}
