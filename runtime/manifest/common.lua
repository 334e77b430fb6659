-- The schema of the manifest's top level, and of each kind with the fields that every entry has.
local native = require("runtime.manifest.native")
local schema = require("runtime.manifest.schema")

local common = {}

---@param options Type
---@return Type
local function name(options)
    options.pattern = "^[%w_][%w_.-]*$"
    options.expects = "a name of letters, digits, _, - and ."
    options.max = 64
    return schema.string(options)
end

common.top = schema.record({
    doc = "These fields stand beside `entries`, the list of what the host runs.",
    fields = {
        version = schema.enum({ doc = "The manifest's format.", values = { "1.0", "1" } }),
        namespace = name({ doc = "The first part of each entry's id, namespace:name.", default = "app" }),
        state_dir = schema.path({ doc = "The folder of journals and checkpoints.", default = ".moontail" }),
        state_url = schema.secret({
            doc = "A Postgres database that keeps journals and checkpoints, so that other hosts can stand by.",
            pattern = "^postgresq?l?://[^@/]*@?[^@]*$",
            expects = "postgres://user:password@host:5432/database, with @ : / ? # and % percent-encoded "
                .. "in the password",
        }),
        state_lease = schema.duration({
            doc = "How long after the leader's last sign of life a standby takes over.",
            default = "6s",
            min = "1s",
            max = "10m",
        }),
    },
})

local entry_fields = {
    name = name({ doc = "The second part of the entry's id, namespace:name.", required = true, literal = true }),
    kind = schema.string({ doc = "What the entry is.", required = true }),
    lifecycle = schema.record({
        doc = "When the entry starts, and how it is restarted after a failure.",
        default = {},
        fields = {
            auto_start = schema.boolean({ doc = "Whether it starts with the host.", default = true }),
            restart = schema.record({
                doc = "The wait doubles with each failure in a row.",
                default = {},
                fields = {
                    initial_delay = schema.duration({ doc = "The first wait.", default = "1s", min = "1ms" }),
                    max_delay = schema.duration({ doc = "The longest wait.", default = "90s", min = "1ms" }),
                    max_attempts = schema.integer({ doc = "Restarts in a row; 0 is no limit.", default = 0, min = 0 }),
                },
            }),
        },
    }),
}

common.every_entry = schema.record({ doc = "An entry of any kind takes these fields.", fields = entry_fields })

--- The schema of a kind's own fields.
---@param kind string
---@return Type
function common.kind(kind)
    return (require((native.kinds[kind]:gsub("%.lua$", ""):gsub("/", "."))))
end

---@param kind string
---@return Type
function common.entry(kind)
    local own = common.kind(kind)
    return schema.entry({ doc = own.doc, check = own.check, fields = schema.fields(own.fields or {}, entry_fields) })
end

return common
