local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "An HTTP server for change feeds, with /healthz, /metrics and the console.",
    check = function(entry, context)
        if entry.limits.memory < entry.limits.body then
            context.problem({ "limits", "memory" }, "must be at least limits.body")
        end
    end,
    fields = {
        listen = schema.string({
            doc = "The IP address and port to listen on.",
            default = "127.0.0.1:8080",
            pattern = "^[%w.:%[%]]*:%d+$",
            expects = "an address and a port, such as 127.0.0.1:8080",
        }),
        tls = schema.record({
            doc = "Serves HTTPS in place of HTTP.",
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
