-- The language in which each kind describes its manifest fields. A kind's `schema` is an embedded
-- file that returns `schema.entry{...}`; runtime/process/schema.lua is an example. Such a file may
-- `require` any embedded Lua file by its path, with dots: require("pipeline.source.fields").
--
-- `name`, `kind` and `lifecycle` belong to every entry. A field set to null counts as absent.
local schema = {}

---@class Type
---@field type? string
---@field doc? string A sentence or two, for editors and docs/reference/fields.md
---@field required? boolean
---@field default? any As a user writes it: "7d", "64MiB", {"a"}. `{}` fills in a record's own defaults.
---@field implied? string For the manual, in Markdown: what applies when it is absent and has no `default`
---@field literal? boolean Refuses ${env:} and ${file:}, here and below
---@field min? integer|string The least value, as a user writes it; the fewest items or characters
---@field max? integer|string
---@field pattern? string For a string: a Lua pattern that it must match...
---@field expects? string ...and what to call such a string: "lower-case letters, digits and _"
---@field watch? boolean For a path: a reload replaces the entry when the file has changed
---@field values? string[] For an enum
---@field of? Type The items of a list, or the values of a map
---@field single? boolean For a list: one item alone stands for a list of it
---@field unique? boolean For a list: refuses an item that is there twice
---@field fields? table<string, Type> For a record
---@field choices? Type[] For one_of: at most one scalar, one list and one map or record
---@field chosen_by? string For a config: the field beside it whose value picks one of...
---@field variants? table<string, Type> ...these records, which it must then fit. A `check` sees it as a table.
---@field presets? table<string, any> For a variant, in the manual: the defaults that it gives to the entry's fields
---@field kinds? string[] For a reference; `*` matches any text, as in "db.sql.*"
---@field check? fun(entry: Entry, context: CheckContext) For an entry

--- An entry's settings as C will see them (see config.h), with `id`, `name` and `kind`.
---@alias Entry table<string, any>

--- A kind's `check` runs once every entry is well-formed and every reference is known, and after the checks of
--- the entries that it refers to.
---@class CheckContext
---@field entries Entry[] All of them, in manifest order
---@field by_id table<string, Entry>
--- `where` is a field, a path such as {"tables", 2} or {"mask", "public.users"}, or nil for the entry. `code` is
--- a name such as "RESERVED_NAME". Never put a secret into `message`.
---@field problem fun(where: string|(string|integer)[]|nil, message: string, code?: string)
--- Keeps a setting's line for problems that are found later, and gives the name under which entry_location finds it.
---@field locate fun(where: string|(string|integer)[]): string
---@field given fun(field: string): boolean Whether the user wrote the field, as opposed to its default

---@param name string
---@return fun(options?: Type): Type
local function constructor(name)
    return function(options)
        local described = options or {}
        described.type = name
        return described
    end
end

schema.string = constructor("string") -- any scalar, as its text
schema.secret = constructor("secret") -- a string that no message repeats
schema.boolean = constructor("boolean")
schema.integer = constructor("integer")
schema.duration = constructor("duration") -- becomes milliseconds
schema.size = constructor("size") -- becomes bytes
schema.enum = constructor("enum")
schema.path = constructor("path") -- becomes absolute; `:memory:` stays as it is
schema.script = constructor("script") -- the path of a Lua file, which must compile; a reload notices edits
schema.reference = constructor("reference") -- becomes a full id; the entry then depends on that one
schema.config = constructor("config") -- anything; becomes a string of JSON text, with integers exact
schema.list = constructor("list")
schema.map = constructor("map")
schema.record = constructor("record")
schema.one_of = constructor("one_of")
schema.entry = constructor("entry") -- a record with a `check`

--- Joins tables of fields into a new one, for fragments that kinds share.
---@param ... table<string, Type>
---@return table<string, Type>
function schema.fields(...)
    local all = {}
    for _, fields in ipairs({ ... }) do
        for name, field in pairs(fields) do
            all[name] = field
        end
    end
    return all
end

return schema
