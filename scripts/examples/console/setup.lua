-- Creates the shop's tables and its customers.
local sql = require("sql")

local CUSTOMERS = 200

local db = assert(sql.get("shop:db"))
assert(db:execute("CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, name TEXT, region TEXT)"))
assert(db:execute([[CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER, region TEXT, cents INTEGER, status TEXT)]]))
assert(db:execute("CREATE INDEX IF NOT EXISTS orders_customer ON orders (customer_id)"))
assert(db:execute([[
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
    INSERT OR IGNORE INTO customers SELECT i, 'Customer ' || i, iif(i % 3, 'europe', 'america') FROM n
]], { CUSTOMERS }))
