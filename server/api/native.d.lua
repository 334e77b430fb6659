---@meta server.api.native

--- What C gives the routes. A function that takes an exchange raises if the server has abandoned its request.
--- One that waits gives its output, and then an error if it failed. The others raise their errors.
local native = {}

---@alias Exchange lightuserdata

-- exchange.c

---@type fun(exchange: Exchange, name: string): string?
native.header = nil
--- Names and values in turn, each ending in a NUL.
---@type fun(exchange: Exchange): string
native.query = nil
--- An empty body is an empty object.
---@type fun(exchange: Exchange): table
native.body = nil
--- Waits until the server has room for a large answer.
---@type fun(exchange: Exchange): string?, Error?
native.take_turn = nil
---@type fun(exchange: Exchange, status: integer, type: string, body: string)
native.reply = nil
--- Waits for what a `begin_` function has begun.
---@type fun(exchange: Exchange): string, Error?
native.await = nil
---@type fun(path: string): string?
native.embedded = nil

-- host_lua.c

--- The list in runtime/base/codes.c.
---@type fun(): { name: string, http_status: integer, meaning: string }[]
native.error_codes = nil
--- The id of the server's operator whose token the request has, and whether it is read-only.
---@type fun(exchange: Exchange): string?, boolean?
native.operator = nil
--- Runs a request of the command line, and waits for it.
---@type fun(exchange: Exchange, name: string, params: table, actor: string): string, Error?
native.control = nil
--- By id: what `entries` and open `subscriptions` read from, and the last minute's `rates`.
---@type fun(exchange: Exchange): table<string, table<string, any>>
native.topology = nil
---@type fun(exchange: Exchange, id: string, resolution: integer): table
native.history = nil
--- Waits while a subscription's lag is counted through its filter. Gives JSON, or nothing if it is not open.
---@type fun(exchange: Exchange, id: string): string?
native.measure = nil
---@type fun(): boolean
native.is_healthy = nil
--- Whether the host leads, and whether it has also started its entries.
---@type fun(): boolean, boolean
native.leads = nil
---@type fun(exchange: Exchange): string
native.metrics = nil
---@type fun(text: string): boolean
native.is_time = nil
--- Reads a duration such as "200ms".
---@type fun(text: string): integer?
native.milliseconds = nil

-- feed_lua.c

---@class FeedKey
---@field site string The one that the request names
---@field feed string
---@field actor string
---@field manages boolean
---@field reads boolean Some collection
---@field operates_source boolean It manages every site of the source, so it may learn of them all
---@field with_rows boolean The feed allows snapshot mode

--- Finds the request's key and feed. All that follows `keys` needs that.
---@type fun(exchange: Exchange): FeedKey
native.identify = nil
---@type fun(exchange: Exchange)
native.check_manages_all = nil
--- The token's key in each feed of the server. A key's `sites` may repeat.
---@type fun(exchange: Exchange): { id: string, feed: string, capabilities: string[], sites: string[] }[]
native.keys = nil
--- No collections stands for all of them.
---@type fun(exchange: Exchange, collections?: string[])
native.check_reads = nil
--- Leaves the answer to a function of consumers/feed/api/routes.h.
---@type fun(exchange: Exchange, name: "events"|"status"|"records"|"record"|"ack"|"item", input: table, status: integer)
native.delegate = nil
--- Raises if the source leaves out some changes.
---@type fun(exchange: Exchange)
native.check_complete = nil
---@type fun(name: string)
native.check_collection = nil
---@type fun(exchange: Exchange, prefix: string): string
native.new_id = nil

---@class FeedSubscription
---@field site string
---@field state string
---@field backfills boolean One is due or running
---@field collections table<string, true> Those that it gets
---@field settings? table Absent when the manifest defines it

---@type fun(exchange: Exchange, id: string): FeedSubscription
native.subscription = nil
--- The settings of those that a site has made, by id.
---@type fun(exchange: Exchange, site: string): table<string, table>
native.subscribers = nil
---@type fun(exchange: Exchange, id: string, settings: table, start: string)
native.begin_create = nil
--- No settings deletes it.
---@type fun(exchange: Exchange, id: string, settings?: table)
native.begin_change = nil
--- Has the reads that wait for a subscription look at it again.
---@type fun(id: string)
native.refresh_readers = nil
--- Those that the key sees, oldest first; with an id, only that one.
---@type fun(exchange: Exchange, id?: string): { id: string, settings: table }[]
native.webhooks = nil
--- Waits until it is stored. No settings deletes it.
---@type fun(exchange: Exchange, id: string, settings?: table): string, Error?
native.save_webhook = nil
---@type fun(exchange: Exchange, message: string)
native.log = nil

-- walk.c

--- It reads through the filter of `subscription`, or else of the feed's key, or else reads all of `source`.
---@class WalkOptions
---@field subscription? string
---@field source? string
---@field collections? string[] These two narrow a key's filter
---@field operations? string[]
---@field schema? boolean Only schema events
---@field after? string A cursor; by default the oldest retained event
---@field through? string A cursor; by default the head
---@field back? integer Starts no more than this many events before its end
---@field last_gap? boolean Reads only the journal's last gap
---@field keep? integer How many of the last items to keep
---@field changes? boolean Gives those as changes, within 4 MiB

--- Waits for at most 3 seconds. The first line is JSON with `count`, `kept`, `complete`, `reached_start`, and the
--- cursors `end`, `first` (before the oldest that is kept) and `gap`. Each further line is a change.
---@type fun(exchange: Exchange, options: WalkOptions): string, Error?
native.walk = nil
--- Waits to find where a replay of `subscription` to a `cursor`, to `occurred_after` or else to the oldest event
--- would go. Gives JSON with `target`, `checkpoint`, `goes_back` and `precedes_gap`.
---@type fun(exchange: Exchange, options: table): string, Error?
native.locate = nil

return native
