-- One database, through ClickHouse's HTTP interface. A statement that fails raises an outage or a refusal.
local Service = require("connectors.shared.service")
local failure = require("connectors.shared.failure")
local http_client = require("http_client")
local json = require("json")
local sql = require("connectors.clickhouse.sql")

---@class clickhouse.Database
---@field config ClickHouseConfig
---@field heartbeat fun()
local Database = {}
Database.__index = Database

--- A user's profile could change any of these, and rows would then be lost or misread.
local SETTINGS = {
    wait_end_of_query = 1,
    async_insert = 0,
    select_sequential_consistency = 1,
    date_time_input_format = "best_effort",
    input_format_skip_unknown_fields = 0,
    input_format_allow_errors_num = 0,
    input_format_allow_errors_ratio = 0,
    input_format_null_as_default = 1,
    input_format_json_read_arrays_as_strings = 1,
    input_format_json_read_objects_as_strings = 1,
    output_format_json_quote_64bit_integers = 0,
}
--- The codes for a value that cannot be read as its column's type. ClickHouse's statuses do not tell these apart from
--- its own troubles.
local BAD_VALUE = {}
for _, code in ipairs({ 6, 25, 26, 27, 38, 41, 69, 72, 117, 131, 321, 376, 407, 467 }) do
    BAD_VALUE[code] = true
end
local UNKNOWN_TABLE, UNKNOWN_DATABASE = 60, 81
local QUOTED_BYTES = 400

---@param config ClickHouseConfig
---@param heartbeat fun()
---@return clickhouse.Database
function Database.new(config, heartbeat)
    return setmetatable({ config = config, heartbeat = heartbeat }, Database)
end

--- A table's name, for a statement.
---@param name string
---@return string
function Database:table(name)
    return sql.name(self.config.database) .. "." .. sql.name(name)
end

---@param statement string
---@param may_be_missing? boolean Whether a missing table or database gives nil, and no error
---@return string? output
function Database:run(statement, may_be_missing)
    local config = self.config
    local login = config.user or config.password
    self.heartbeat()
    local response = failure.reached(http_client.post(config.url, {
        query = SETTINGS,
        headers = login and { authorization = Service.basic(config.user or "default", config.password) } or nil,
        body = statement,
        timeout = "24h", -- the sink's own `timeout` is what ends it
        max_redirects = 0,
    }))
    local code = tonumber(response.headers["x-clickhouse-exception-code"])
    if response.status_code == 200 and not code then
        return response.body
    elseif may_be_missing and (code == UNKNOWN_TABLE or code == UNKNOWN_DATABASE) then
        return nil
    end
    local message = ("ClickHouse answered %d to %s: %s")
        :format(response.status_code, statement:sub(1, 200):match("^[^(\n]*[^(%s]"), response.body:sub(1, QUOTED_BYTES))
    if BAD_VALUE[code] or response.status_code == 413 then
        error(failure.refusal(message))
    end
    error(failure.outage(message, { retry_after_ms = response.retry_after and response.retry_after * 1000 }))
end

--- The rows of a query; none if its table is missing.
---@param query string
---@return table[]
function Database:rows(query)
    local rows = {}
    for line in (self:run(query .. " FORMAT JSONEachRow", true) or ""):gmatch("[^\n]+") do
        rows[#rows + 1] = json.decode(line) or error(failure.outage("the answer is not ClickHouse's; check `url`"))
    end
    return rows
end

--- Creates the database only if that is needed, since it takes a privilege of its own.
---@param statement string
function Database:create(statement)
    if not self:run(statement, true) then
        self:run("CREATE DATABASE IF NOT EXISTS " .. sql.name(self.config.database))
        self:run(statement)
    end
end

return Database
