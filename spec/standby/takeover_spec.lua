local fixture = require("spec.standby.fixture")
local postgres = require("spec.support.postgres")
local random = require("spec.support.random")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local function take_over(pair, leader, standby, fault)
    local mend = fixture.faults[fault](leader)
    pair:await_delivery(standby)
    mend()
    leader:await("standby")
end

-- A store on a server of its own, where the old leader's sessions can be told from the source's.
local function own_server()
    return postgres.start():database()
end

describe("a standby", function()
    for _, fault in ipairs(fixture.fault_names) do
        it("takes over after " .. fault, function()
            local pair = fixture.new()
            local leader, standby = pair:start()
            local load = pair:start_load(100)
            pair:await_delivery(leader)
            take_over(pair, leader, standby, fault)
            load:stop()
            pair:verify()
        end)
    end

    it("does not wait for the lease after a clean stop, or after a crash in its own directory", function()
        local pair = fixture.new({ lease = "10m" })
        local leader, standby = pair:start()
        leader.host:stop():succeed()
        pair:await_delivery(standby)
        standby.host = standby.host:restart()
        pair:await_delivery(standby)
        pair:verify()
    end)

    it("is not held up by a suspended leader's transactions, and that one then delivers nothing", function()
        local pair = fixture.new({ store = own_server })
        local leader, standby = pair:start()
        pair:verify()
        -- Each lock makes one of the leader's transactions wait, so that it is open when the leader stops.
        local function await_waiter(db)
            wait.eventually(function() return db:value("SELECT bool_or(NOT granted) FROM pg_locks") == true end)
        end
        local in_replica, in_store = pair.replica:session(), pair.store:session()
        in_replica:sql("BEGIN; LOCK TABLE log")
        pair:write(1)
        await_waiter(pair.replica)
        local journal = pair.store:value("SELECT prefix FROM moontail_state_journals")
        in_store:sql(("BEGIN; LOCK TABLE %sstate"):format(journal))
        pair:write(1)
        await_waiter(pair.store)
        leader.host:signal("sigstop")
        in_replica:close()
        in_store:close()

        pair:await_delivery(standby)
        pair:verify()
        local seen = #pair.receiver.requests
        leader.host:signal("sigcont")
        leader:await("standby")
        pair:await_delivery(standby)
        for i = seen + 1, #pair.receiver.requests do
            assert.equal("/" .. standby.name, pair.receiver.requests[i].path)
        end
    end)

    it("leaves no write of a deposed leader on its way to a destination", function()
        local size, unread = 1 << 20, nil
        local port = tcp.listen_raw(function(client) unread = unread or client end)
        local pair = fixture.new({ entries = function(node)
            node.app:write("send.lua", ([[return { handler = function()
                require("http_client").post("http://%s:%d/", { body = ("x"):rep(%d) })
            end }]]):format(tcp.host, port, size))
            return { { name = "send", kind = "cdc.sink", from = "app:changes", source = "send.lua",
                capabilities = { "cdc:subscribe:*", ("http:fetch:%s:%d"):format(tcp.host, port) } } }
        end })
        local leader = pair:add():await("leader")
        pair:await_delivery(leader)
        wait.event(function() return unread end, "a connection")
        leader.to_store:refuse()
        leader:await("standby")
        local received, has_ended = 0, false
        unread:read_start(function(_, data) received, has_ended = received + #(data or ""), not data end)
        wait.event(function() return has_ended end, "the end of the connection")
        assert.is_true(received < size / 2, received .. " bytes arrived")
    end)

    it("keeps a leader whose epoch has passed from storing or acknowledging", function()
        local pair = fixture.new({ lease = "10m", store = own_server })
        local leader = pair:add():await("leader")
        pair:await_delivery(leader)
        pair.store:sql("UPDATE moontail_state_lease SET epoch = epoch + 1, holder = 'another'")
        local before = pair.source:sql("SELECT pg_current_wal_insert_lsn()")
        local id = pair:write(1)
        leader:await("standby")
        assert.matches("another host has taken the lease", leader.host.stderr)
        assert.is_nil(pair.cursors[id])
        assert.is_true(pair.source:value(("SELECT confirmed_flush_lsn <= '%s' FROM pg_replication_slots")
            :format(before)))
        pair.store:sql("UPDATE moontail_state_lease SET expires_at = now()")
        pair:verify()
    end)

    it("loses nothing when a commit reaches the store and its answer does not come back", function()
        local pair = fixture.new()
        local leader = pair:add():await("leader")
        pair:await_delivery(leader)
        pair:verify()
        local load = pair:start_load(100)
        pair:await_delivery(leader)
        leader.to_store:silence("replies")
        leader.host:wait_for("has started over")
        load:stop()
        pair:await_delivery(leader)
        pair:verify()
    end)

    it("stays put while the source is down for every host", function()
        local pair = fixture.new()
        local leader, standby = pair:start()
        standby.to_source:refuse()
        leader.to_source:refuse()
        wait.eventually(function() return pair.store:value("SELECT unreachable FROM moontail_state_lease") == 1 end)
        local expiry = pair.store:value("SELECT expires_at FROM moontail_state_lease")
        wait.eventually(function()
            return pair.store:value(("SELECT expires_at > timestamptz '%s' + '2s' FROM moontail_state_lease")
                :format(expiry))
        end)
        assert.not_matches("a standby can connect", leader.host.stderr)
        leader.to_source:resume()
        pair:await_delivery(leader)
    end)

    it("takes over again and again under load #soak #release", function()
        local rng, pair = random.new(), fixture.new()
        local nodes, counts = { pair:start() }, {}
        local load = pair:start_load(100)
        for _ = 1, tonumber(os.getenv("MOONTAIL_TAKEOVERS")) or 200 do
            wait.sleep(rng:float() / 2)
            local first = wait.eventually(function()
                return nodes[1]:role() == "leader" and 1 or nodes[2]:role() == "leader" and 2
            end, "a leader")
            local fault = rng:pick(fixture.fault_names)
            take_over(pair, nodes[first], nodes[3 - first], fault)
            counts[fault] = (counts[fault] or 0) + 1
        end
        load:stop()
        pair:verify()
        for _, fault in ipairs(fixture.fault_names) do
            print(("%4d after %s"):format(counts[fault] or 0, fault))
        end
        print(("%d changes"):format(2 * pair.updates))
    end)
end)
