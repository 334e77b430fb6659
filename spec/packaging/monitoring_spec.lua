-- The shipped alert rules and dashboard, against what a real host's /metrics says.
local files = require("spec.support.files")
local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")

local ALERTS = files.root .. "/packaging/monitoring/alerts.yaml"
local DASHBOARD = files.root .. "/packaging/monitoring/dashboard.json"

local function promtool(command, document)
    local path = files.temporary_folder() .. "/document.json"
    files.write(path, json.encode(document))
    vendor.debian("prometheus")
    process.output({ "promtool", command, "rules", path })
end

-- Fails unless exactly these alerts fire once the metrics have stood for 15 minutes.
local function assert_fires(metrics, ...)
    local series, samples = {}, {}
    for name, labels, value in metrics:gmatch("\n(moontail_[%w_]+){?([^\n]-)}? (%S+)%f[\n]") do
        local selector = ('%s{job="moontail",instance="a",%s}'):format(name, labels)
        series[#series + 1] = { series = selector, values = value .. "+0x15" }
    end
    for index, name in ipairs({ ... }) do
        samples[index] = { labels = ('{alertname="%s"}'):format(name), value = 1 }
    end
    promtool("test", { rule_files = { ALERTS }, tests = { {
        interval = "1m",
        input_series = series,
        promql_expr_test = { {
            expr = 'group by (alertname) (ALERTS{alertstate="firing"})',
            eval_time = "15m",
            exp_samples = samples[1] and samples,
        } },
    } } })
end

describe("monitoring #release", function()
    it("alerts on a host's troubles and on nothing else, and names only metrics that the host has", function()
        local address = tcp.host .. ":" .. tcp.free_port()
        local picky = fixture.printer([[assert(event.after.id ~= 2)]])
        local rig = fixture.new({
            entries = { { name = "server", kind = "http.server", listen = address } },
            sinks = { blocked = { script = picky }, lenient = { script = picky, dead_letter = true } },
        }):start()
        local function metrics() return http.get("http://" .. address .. "/metrics").body end
        rig:insert(1, 1):printed(2)
        assert_fires(metrics())

        rig:insert(2, 2):await("blocked", { blocked_by = true })
        rig:await("lenient", { dead_letters = 1 })
        local troubled = metrics()
        assert_fires(troubled, "MoontailSubscriptionFailing", "MoontailSubscriptionHasDeadLetters")
        for name in (files.read(ALERTS) .. files.read(DASHBOARD)):gmatch("moontail_[%w_]+") do
            assert.matches("# TYPE " .. name .. " ", troubled, 1, true)
        end
    end)

    it("has a dashboard whose queries promtool accepts", function()
        local rules = {}
        for index, panel in ipairs(json.decode(files.read(DASHBOARD)).panels) do
            rules[index] = { record = "panel_" .. index, expr = panel.targets[1].expr:gsub("%$__rate_interval", "1m") }
        end
        assert.equal(12, #rules)
        promtool("check", { groups = { { name = "dashboard", rules = rules } } })
    end)
end)
