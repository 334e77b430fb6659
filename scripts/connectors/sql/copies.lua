-- Finds the copy of each source table, and makes, adopts or repairs it. Many tables take the round trips of one.
local Migration = require("connectors.sql.migration")
local columns = require("connectors.sql.columns")
local companions = require("connectors.sql.companions")
local keys = require("connectors.sql.keys")
local names = require("connectors.sql.names")
local random_hex = require("connectors.shared.names").random
local sql = require("sql")
local unordered = require("connectors.sql.unordered")

local RESERVED = { moontail_mirror = true, moontail_mirror_tables = true, moontail_mirror_log = true }

--- Postgres holds a lock on each table until the commit, and has room for only so many.
local AT_ONCE = 100

local copies = { AT_ONCE = AT_ONCE }

--- Walks a list of tables in the groups that the other functions here take.
---@generic T
---@param list T[]
---@return fun(): T[]?
function copies.in_groups(list)
    local done = 0
    return function()
        done = done + AT_ONCE
        return list[done - AT_ONCE + 1] and table.move(list, done - AT_ONCE + 1, done, 1, {}) or nil
    end
end

--- Where a table goes: apart from the mirror's own tables, and from the copies of other captured tables.
---@param replica mirror.Replica
---@param source mirror.Definition
---@return mirror.Target
function copies.target_for(replica, source)
    return names.table(replica.engine.name, source, replica.schemas, function(target)
        return RESERVED[target.name:lower()] or replica.records:at(target)
    end)
end

--- Those of the tables that have a row. An index finds one without reading the pages that deletes have left empty.
---@param replica mirror.Replica
---@param records mirror.Record[]
---@return table<mirror.Record, true>
function copies.with_rows(replica, records)
    local tests, found = {}, {}
    for i, record in ipairs(records) do
        local is_indexed = replica.shapes[record] and record.key[1] and keys.indexes(replica, record)
        local order = is_indexed and "ORDER BY " .. table.concat(companions.columns(record), ", ") or ""
        tests[i] = ("SELECT %d AS place FROM (SELECT 1 FROM %s %s LIMIT 1) AS first")
            :format(i, names.quoted(record.target), order)
    end
    for _, row in ipairs(tests[1] and replica.tx:query(table.concat(tests, " UNION ALL ")) or {}) do
        found[records[row.place]] = true
    end
    return found
end

---@param replica mirror.Replica
---@param record mirror.Record
---@param schemas table<string, true> Those that are known to exist
local function create(replica, record, schemas)
    local definitions, schema = {}, record.target.schema
    for i, column in ipairs(record.columns) do
        definitions[i] = sql.quote_ident(column.name) .. " " .. column.type
    end
    if record.key[1] then
        table.insert(definitions, "PRIMARY KEY (" .. table.concat(companions.columns(record), ", ") .. ")")
    end
    if schema and not schemas[schema] then
        replica.engine.make_schema(replica.tx, schema)
        schemas[schema] = true
    end
    replica.tx:queue(("CREATE TABLE %s (%s)"):format(names.quoted(record.target), table.concat(definitions, ", ")))
end

--- Reads the shapes of tables, and returns those that exist and those that do not.
---@param replica mirror.Replica
---@param records mirror.Record[]
---@return mirror.Record[] existing
---@return mirror.Record[] missing
local function inspect(replica, records)
    local targets, existing, missing = {}, {}, {}
    for i, record in ipairs(records) do
        targets[i] = record.target
    end
    local shapes = targets[1] and replica.engine.inspect(replica.tx, targets) or {}
    for _, record in ipairs(records) do
        replica.shapes[record] = shapes[names.quoted(record.target)]
        table.insert(replica.shapes[record] and existing or missing, record)
    end
    return existing, missing
end

--- Asks for a backfill of each table that is empty although the mirror left rows in it.
---@param replica mirror.Replica
---@param records mirror.Record[]
function copies.notice_emptied(replica, records)
    local filled = {}
    for _, record in ipairs(records) do
        filled[#filled + 1] = record.has_rows and record or nil
    end
    local with_rows = copies.with_rows(replica, filled)
    for _, record in ipairs(filled) do
        if not with_rows[record] then
            record.has_rows = nil
            replica.records:save(record)
            replica:want_backfill(record, "its copy was emptied")
        end
    end
end

--- Reads the shapes of known copies, puts back any column that has gone, and asks for a backfill where rows have.
---@param replica mirror.Replica
---@param records mirror.Record[]
---@return mirror.Record[] existing
---@return mirror.Record[] missing
function copies.check(replica, records)
    local existing, missing = inspect(replica, records)
    for _, record in ipairs(missing) do
        replica:want_backfill(record, "its copy was dropped")
    end
    for _, record in ipairs(existing) do
        for _, column in ipairs(record.columns) do
            if not replica:column(record, column.name) then
                columns.provide(replica, record, column)
                replica:want_backfill(record, ("the column %s was dropped from its copy"):format(column.name))
            end
        end
    end
    copies.notice_emptied(replica, existing)
    return existing, missing
end

--- The same for copies that are about to be written, so those that were dropped are made again.
---@param replica mirror.Replica
---@param records mirror.Record[]
function copies.repair(replica, records)
    local schemas = {}
    for _, record in ipairs((select(2, copies.check(replica, records)))) do
        companions.end_backfill(replica, record)
        companions.spare_none(replica, record)
        record.has_rows, record.is_adopted = nil, nil
        create(replica, record, schemas)
    end
end

--- Starts to fill a table that was there already.
---@param replica mirror.Replica
---@param record mirror.Record
---@param has_rows boolean
---@param is_own boolean Whether release 0.1.0 filled it for this sink
local function adopt(replica, record, has_rows, is_own)
    local stored = not replica.ctx.journal and replica.records:stored_since(record)
    if stored then
        replica.records:save(stored)
        return
    end
    local former, is_shared
    if has_rows then
        former, is_shared = replica.records:others(record)
    end
    if former and not is_shared then
        replica.records:take_over(record)
        former.wants_backfill = nil
        replica.records:save(former)
        return
    end
    record.is_adopted, record.is_whole, record.has_rows = not is_own or nil, is_own or nil, has_rows or nil
    for _, column in ipairs(record.columns) do
        if columns.provide(replica, record, column) and has_rows then
            replica:want_backfill(record, ("its copy lacked the column %s"):format(column.name))
        end
    end
    if is_own and not is_shared and not keys.indexes(replica, record) then
        keys.drop(replica, record)
    end
    keys.ensure(replica, record, is_own and not is_shared)
    if has_rows and not is_own and replica.ctx.journal then
        companions.spare(replica, record, false, "true")
    end
end

---@param replica mirror.Replica
---@param source mirror.Definition
---@param known_types table<string, true>
---@return mirror.Record
local function new_record(replica, source, known_types)
    local from_sqlite = names.is_from_sqlite(source)
    local described = columns.describe(replica, source, from_sqlite, known_types)
    columns.name(replica.engine.name, described)
    local record = {
        schema = source.schema,
        table = source.table,
        table_id = source.table_id,
        journal = replica.ctx.journal,
        named_at = not replica.ctx.journal and unordered.position(source) or nil,
        from_sqlite = from_sqlite,
        target = copies.target_for(replica, source),
        tag = random_hex(12),
        columns = described,
        key = columns.names_of(described, keys.fields(source)),
    }
    replica.records:save(record)
    return record
end

--- In the source's own database, a captured table in the schema that gets the copies is either its own copy or another
--- table's, so each write would come back as a change.
---@param replica mirror.Replica
---@param sources mirror.Definition[]
local function refuse_loop(replica, sources)
    local candidates = {}
    for _, source in ipairs(replica.engine.name == "postgres" and sources or {}) do
        local shares_schema = (replica.schemas.chosen or source.schema) == source.schema
        candidates[#candidates + 1] = shares_schema and not names.is_from_sqlite(source) and source or nil
    end
    local original = candidates[1] and replica.engine.find_original(replica.tx, candidates)
    if original then
        local message = "it is the source's own database, and %s is captured in the schema that gets the copies, so "
            .. "the mirror would copy its own writes. Set config.schema to a schema that this sink does not read"
        error(errors.new({ kind = errors.INVALID, message = message:format(original) }), 0)
    end
end

--- Gives each table a record, and a copy that has the record's columns.
---@param replica mirror.Replica
---@param sources mirror.Definition[]
---@param were_mirrored boolean Whether the sink has been following them, rather than beginning with them
function copies.provide(replica, sources, were_mirrored)
    local unknown, unseen, is_listed = {}, {}, {}
    for _, source in ipairs(sources) do
        local record = replica.records:find(source)
        if not record then
            table.insert(unknown, source)
        elseif not replica.shapes[record] and not is_listed[record] then
            unseen[#unseen + 1], is_listed[record] = record, true
        end
    end
    refuse_loop(replica, unknown)
    copies.repair(replica, unseen)

    if unknown[1] then
        replica.tx:queue(replica.engine.take_turn or "") -- another sink may be about to make the same table
    end
    local known_types, records, schemas = columns.known_types(replica, unknown), {}, {}
    for _, source in ipairs(unknown) do
        records[#records + 1] = not replica.records:find(source) and new_record(replica, source, known_types) or nil
    end
    local existing, missing = inspect(replica, records)
    local with_rows = copies.with_rows(replica, existing)
    local is_own = were_mirrored and (replica.checkpoint.state.took_over or not replica.ctx.journal and replica.old_log)
    for _, record in ipairs(existing) do
        adopt(replica, record, with_rows[record] or false, is_own and true or false)
    end
    for _, record in ipairs(missing) do
        create(replica, record, schemas)
        if is_own then
            replica:want_backfill(record, "it had no copy")
        end
    end
    inspect(replica, missing)
end

--- Brings a copy to a definition that no schema event announced. That happens when ids become known, from Kafka, and
--- after a stretch of the journal was passed over.
---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param source mirror.Definition
---@return mirror.Record
function copies.align(replica, constraints, source)
    local record = assert(replica.records:find(source))
    if not columns.match(replica, record, source) then
        constraints:leave()
        if Migration.run(replica, constraints, record, source) then
            replica:want_backfill(record, "its definition changed unannounced")
        end
    end
    if not replica.ctx.journal and record.table_id then
        record.table_id = source.table_id -- not worth storing by itself, since shards can take turns in a topic
    elseif record.uncaptured or (source.table_id or record.table_id) ~= record.table_id then
        record.table_id, record.uncaptured = source.table_id or record.table_id, nil
        replica.records:save(record)
    end
    return record
end

return copies
