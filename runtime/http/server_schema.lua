local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "An HTTP server for the console, the API, change feeds, health checks and /metrics.",
    check = function(entry, context)
        if entry.limits.memory < entry.limits.body then
            context.problem({ "limits", "memory" }, "must be at least limits.body")
        end
        local ids, tokens = {}, {}
        for index, key in ipairs(entry.operators) do
            local where = { "operators", index }
            if not key.token:find("^[!-~]+$") then
                context.problem(where, "a token is one or more ASCII characters, with no spaces")
            elseif ids[key.id] then
                context.problem(where, ("there is already a key %q"):format(key.id))
            elseif tokens[key.token] then
                context.problem(where, ("the key %q has the same token"):format(tokens[key.token]))
            end
            ids[key.id], tokens[key.token] = true, key.id
        end
    end,
    fields = {
        listen = schema.string({
            doc = "The IP address and port to listen on.",
            default = "127.0.0.1:8080",
            pattern = "^[%w.:%[%]]*:%d+$",
            expects = "an address and a port, such as 127.0.0.1:8080",
        }),
        operators = schema.list({
            doc = "The keys that open the console and the API on the whole host.",
            default = {},
            of = schema.record({
                fields = {
                    id = schema.string({ doc = "The key's name in the audit log.", required = true }),
                    token = schema.secret({ doc = "The bearer token.", required = true }),
                    read_only = schema.boolean({
                        doc = "It sees states, figures and /metrics, but no events, and changes nothing.",
                        default = false,
                    }),
                },
            }),
        }),
        tls = schema.record({
            doc = "Serves HTTPS, with TLS 1.2 or later, in place of HTTP.",
            fields = {
                cert = schema.path({ doc = "The certificate and its chain, as PEM.", required = true, watch = true }),
                key = schema.path({ doc = "The private key, as PEM.", required = true, watch = true }),
            },
        }),
        limits = schema.record({
            doc = "What clients may take.",
            default = {},
            fields = {
                body = schema.size({ doc = "The largest request body.", default = "64KiB", min = 1024, max = "16MiB" }),
                memory = schema.size({
                    doc = "The room for all answers that are yet to be read, and again for all request bodies.",
                    default = "64MiB",
                    min = "1MiB",
                }),
                connections = schema.integer({
                    doc = "The most open connections.",
                    default = 4096,
                    min = 1,
                    max = 1000000,
                }),
                request_timeout = schema.duration({
                    doc = "The time in which a whole request must arrive.",
                    default = "10s",
                    min = "100ms",
                    max = "1h",
                }),
                idle_timeout = schema.duration({
                    doc = "How long a connection may wait between requests, or leave an answer unread.",
                    default = "60s",
                    min = "1s",
                    max = "1h",
                }),
            },
        }),
    },
})
