local process = require("runtime.process.fields")
local schema = require("runtime.manifest.schema")

local LONGEST_NAME = 63

--- Whether two names, each with or without a schema, can be one table.
---@param a string
---@param b string
---@return boolean
local function same_table(a, b)
    a, b = a:lower(), b:lower()
    return a == b or a == b:match("%.(.*)") or b == a:match("%.(.*)")
end

---@param entry Entry
---@return string
local function output_of(entry)
    return entry.output or ("mat_" .. entry.name:gsub("[^%w_]", "_"))
end

---@param entry Entry
---@param context CheckContext
local function check_form(entry, context)
    if (entry.query == nil) == (entry.source == nil) then
        context.problem(nil, "needs either `query` and `key`, or `source` and `output`")
        return
    end
    local form, needed, foreign = "query", "key", { "deletes", "config" }
    if entry.source then
        form, needed, foreign = "source", "output", { "key" }
    end
    if not entry[needed] then
        context.problem(form, ("needs `%s` beside it"):format(needed))
    end
    for _, field in ipairs(foreign) do
        if context.given(field) then
            context.problem(field, ("does not go with `%s`"):format(form))
        end
    end
end

---@param entry Entry
---@param context CheckContext
local function check_identity(entry, context)
    local name = entry.output:match("[^.]*$")
    if not name:find("^mat_.") or #name > LONGEST_NAME then
        local message = "the output %s must begin with mat_ and have at most %d bytes"
        context.problem(context.given("output") and "output" or nil, message:format(name, LONGEST_NAME))
    end
    for _, other in ipairs(context.entries) do
        if other == entry then
            break
        elseif other.group_id == entry.group_id then
            context.problem("group_id", ("%s already has the group_id %s"):format(other.id, entry.group_id))
        elseif other.kind == entry.kind and other.db == entry.db and same_table(output_of(other), entry.output) then
            context.problem(nil, ("%s already writes %s"):format(other.id, entry.output))
        end
    end
end

--- What the manifest alone shows; the rest is checked against the running source.
---@param name string
---@param columns string[]
---@param source Entry
---@return string? problem
local function source_problem(name, columns, source)
    local captured = source.tables == nil
    for _, other in ipairs(source.tables or {}) do
        local listed = other:gsub('"', "")
        local is_schema = listed:find("%*$")
        captured = captured or same_table(name, is_schema and listed:sub(1, -2) .. name:match("[^.]*$") or listed)
    end
    if not captured then
        return ("%s is not captured; add it to the tables of %s"):format(name, source.id)
    end
    for other, masked in pairs(source.mask or {}) do
        for _, column in ipairs(same_table(name, other) and columns or {}) do
            for _, hidden in ipairs(masked) do
                if hidden == column then
                    return ("%s is masked by %s, so it cannot route"):format(column, source.id)
                end
            end
        end
    end
    return nil
end

---@param entry Entry
---@param context CheckContext
---@param name string
---@param route {column: string[], via: string?}
local function check_table(entry, context, name, route)
    local where = { "tables", name }
    local problem = source_problem(name, route.column, context.by_id[entry.from])
    if name:find("[*?]") then
        context.problem(where, "takes no wildcards: list each table")
    elseif name:lower():match("[^.]*$"):find("^moontail_") then
        context.problem(where, "tables whose names begin with moontail_ are never captured", "RESERVED_NAME")
    elseif same_table(name, entry.output) then
        context.problem(where, "is this projection's own output, so it would feed itself")
    elseif problem then
        context.problem(where, problem)
    elseif route.via and entry.source then
        context.problem(where, "`via` goes with `query`; a script joins in derive_targets")
    elseif entry.key and not route.via and #route.column ~= #entry.key then
        context.problem(where, ("needs one column for each of the %d in `key`, or `via`"):format(#entry.key))
    end
end

---@param options Type
---@return Type
local function columns(options)
    options.of, options.min, options.unique = schema.string(), 1, true
    return schema.list(options)
end

return schema.entry({
    doc = "A [projection](projections.md): a table that a query or a script keeps up to date.",
    fields = schema.fields(require("consumers.subscription.fields"), {
        group_id = schema.string({
            doc = "Names the checkpoint, and the consumer group of a Kafka input.",
            required = true,
            literal = true,
            pattern = "^[%w_.:-]+$",
            expects = "letters, digits and _ . : -",
        }),
        from = schema.reference({
            doc = "The source or Kafka input.",
            required = true,
            kinds = { "db.cdc.*", "cdc.kafka.input" },
        }),
        db = schema.reference({ doc = "The database of rows and output.", required = true, kinds = { "db.sql.*" } }),
        tables = schema.map({
            doc = "Each table that can change the result, and the columns that name its targets.",
            required = true,
            literal = true,
            min = 1,
            of = schema.one_of({
                choices = {
                    schema.string(),
                    columns({}),
                    schema.record({
                        fields = {
                            column = columns({ doc = "Its column, or columns.", required = true, single = true }),
                            via = schema.string({ doc = "A query from those columns to the keys of targets." }),
                        },
                    }),
                },
            }),
        }),
        key = columns({ doc = "The output's key column, or columns.", single = true }),
        query = schema.string({ doc = "Gives the row of the target whose key is $1, or no row." }),
        source = schema.script({ doc = "A script with derive_targets and recompute_target." }),
        output = schema.string({ doc = "The table that it writes.", implied = "`mat_NAME` for a query" }),
        deletes = schema.enum({ doc = "`ignore` lets a script do without derive_deleted.", values = { "ignore" } }),
        config = process.config,
        memory_limit = process.memory_limit,
        busy_limit = process.busy_limit,
    }),
    check = function(entry, context)
        check_form(entry, context)
        entry.output = output_of(entry)
        entry.modules = { "crypto", "json", "logger", "sql", "time" }
        check_identity(entry, context)
        for name, route in pairs(entry.tables) do
            if type(route) == "string" then
                route = { route }
            end
            entry.tables[name] = route.column and route or { column = route }
            check_table(entry, context, name, entry.tables[name])
        end
    end,
})
