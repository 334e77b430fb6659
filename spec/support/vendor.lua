-- Pinned third-party tools, installed on first use by vendor/install.
--
--   vendor.debian("browser")   installs the packages of vendor/debian/browser.txt
--   vendor.python("name")      the path of a program from vendor/requirements.txt, or of "python"
--   vendor.node(script, ...)   argv that runs a CommonJS script, which can require() the packages
--                              of vendor/package.json
--   vendor.java(classpath, [options], class, ...)   argv that runs a Java class
--   vendor.install(...)        what `vendor/install ...` prints
local files = require("spec.support.files")
local process = require("spec.support.process")

local vendor = {}

local known = {}

function vendor.install(...)
    local argv = process.argv(files.root .. "/vendor/install", ...)
    local key = table.concat(argv, " ")
    known[key] = known[key] or process.output(argv, { timeout = 1800 }):gsub("\n$", "")
    return known[key]
end

function vendor.debian(group)
    vendor.install("debian", group)
end

function vendor.python(program)
    return vendor.install("python") .. "/" .. program
end

function vendor.node(...)
    return process.argv("env", "NODE_PATH=" .. vendor.install("node"), "node", ...)
end

-- The default options make the JVM start sooner and run slower.
function vendor.java(classpath, options, ...)
    options = options or { "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m" }
    return process.argv("java", options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, ...)
end

return vendor
