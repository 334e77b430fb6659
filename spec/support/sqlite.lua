-- A SQLite file, through the stock sqlite3 shell: another process, as an application would be.
--
--   local db = sqlite.open(path)
--   db:sql(text)     runs statements and returns their output ("a|b" lines); raises on an error
--   db:try(text)     the finished Process, whatever its code
--   db:query(text)   the rows of one SELECT, as tables by column name; NULL is json.null
--   db:value(text)   the single value of a one-column SELECT, or nil for no rows
--   db:session()     see session.lua
local json = require("spec.support.json")
local process = require("spec.support.process")
local session = require("spec.support.session")

local sqlite = {}

local Database = {}
Database.__index = Database

function sqlite.open(path)
    local argv = { "sqlite3", "-init", "/dev/null", "-batch", "-bail", "-cmd", ".timeout 30000", path }
    return setmetatable({ path = path, argv = argv }, Database)
end

function Database:try(text)
    return process.run(self.argv, { input = text })
end

function Database:sql(text)
    return (self:try(text):succeed().stdout:gsub("\n$", ""))
end

function Database:query(text)
    local output = self:sql(".mode json\n" .. text)
    return output == "" and {} or json.decode(output)
end

function Database:value(text)
    return (select(2, next(self:query(text)[1] or {})))
end

function Database:session()
    return session.open(self.argv, ".print")
end

return sqlite
