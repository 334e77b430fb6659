-- Files.
--
--   files.root                  the checkout
--   files.temporary_folder()    removed at clean-up
--   files.read(path)            nil if there is no such file
--   files.write(path, text)     creates the folders above it
--   files.list(folder)          the paths of all files below it, sorted
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local process = require("spec.support.process")

local files = { root = uv.cwd() }

function files.temporary_folder()
    local path = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/XXXXXX"))
    cleanup.defer(function() process.output({ "rm", "-rf", path }) end)
    return path
end

function files.read(path)
    local file <close> = io.open(path, "rb")
    return file and file:read("a")
end

local function make_parent(path)
    local parent = path:match("^(.+)/")
    if parent and not uv.fs_stat(parent) then
        make_parent(parent)
        assert(uv.fs_mkdir(parent, tonumber("755", 8)))
    end
end

function files.write(path, text)
    make_parent(path)
    local file <close> = assert(io.open(path, "wb"))
    assert(file:write(text))
end

function files.list(folder)
    local paths = {}
    for path in process.output({ "find", folder, "-type", "f", "-print0" }):gmatch("[^\0]+") do
        paths[#paths + 1] = path
    end
    table.sort(paths)
    return paths
end

return files
