-- Real Debezium (spec/peers/Debezium.java), from a Postgres database into a Kafka broker.
--
--   local peer = debezium.start(db, broker, [options])   a Process, once it streams changes
--       topic_prefix   "debezium"
--       schemas        false leaves out the { schema, payload } wrapper
--       properties     any of Debezium's, such as { ["snapshot.mode"] = "no_data" }; those that begin
--                      with "producer." go to the Kafka producer
--
-- It first sends the existing rows, and uses decimal.handling.mode=string. Its slot and publication
-- (of all tables) are named "debezium". Tag its tests #release.
local files = require("spec.support.files")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local debezium = {}

-- Starts a class of spec/peers/ that reads Debezium's properties from stdin.
function debezium.launch(class, db, properties, java_options)
    local lines = {}
    for name, value in pairs(process.merged({
        ["name"] = "debezium",
        ["connector.class"] = "io.debezium.connector.postgresql.PostgresConnector",
        ["offset.storage"] = "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        ["offset.storage.file.filename"] = files.temporary_folder() .. "/offsets",
        ["database.hostname"] = db.host,
        ["database.port"] = db.port,
        ["database.user"] = "postgres",
        ["database.dbname"] = db.name,
        ["plugin.name"] = "pgoutput",
        ["slot.name"] = "debezium",
        ["publication.name"] = "debezium",
        ["topic.prefix"] = "debezium",
        ["decimal.handling.mode"] = "string",
        ["poll.interval.ms"] = 20,
    }, properties)) do
        lines[#lines + 1] = ("%s=%s\n"):format(name, (tostring(value):gsub("\\", "\\\\")))
    end
    local classpath = vendor.install("java-peers") .. ":" .. vendor.install("maven", "debezium") .. "/*"
    return process.start(vendor.java(classpath, java_options, class), { input = table.concat(lines), name = class })
end

function debezium.start(db, broker, options)
    options = options or {}
    local properties = process.merged({
        ["topic.prefix"] = options.topic_prefix,
        ["converter.schemas.enable"] = options.schemas ~= false,
        ["header.converter.schemas.enable"] = false,
        ["producer.bootstrap.servers"] = broker.address,
        ["slot.name"] = "debezium",
    }, options.properties)
    local peer = debezium.launch("Debezium", db, properties):wait_for("polling", 1, 180)
    local streaming = [[
        SELECT count(*) FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
        WHERE slot_name = '%s' AND state <> 'startup']]
    wait.eventually(function()
        return peer.code or db:value(streaming:format(properties["slot.name"])) == 1
    end, "Debezium to stream", 180)
    assert(not peer.code, peer:describe())
    return peer
end

return debezium
