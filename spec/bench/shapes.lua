-- The workloads. Every table has a bigint `id` first and a text `note` last.
--
--   tables   the tables to publish; the first gets the marker row
--   setup    SQL that creates them
--   batch    changes in a transaction
--   writes   one transaction's statements: $1 is the number of its first change, $2 of its last,
--            and {n} counts transactions from 0 to 999, over and over
local shapes = {}

local function numbered(count, pattern)
    local parts = {}
    for index = 1, count do
        parts[index] = pattern:gsub("#", index - 1)
    end
    return parts
end

local ORDER_COLUMNS = [[(id bigint PRIMARY KEY, customer_id int, status text, total numeric(12, 2), quantity int,
    paid boolean, created_at timestamptz, note text)]]

local function insert_orders(name, last)
    return ([[INSERT INTO %s SELECT i, i * 7919 %% 50000, (ARRAY['new', 'paid', 'shipped'])[i %% 3 + 1],
        i * 31 %% 100000 / 100.0, i %% 9 + 1, i %% 2 = 0, clock_timestamp(), 'order ' || left(md5(i::text), 16)
        FROM generate_series($1, %s) i]]):format(name, last or "$2")
end

function shapes.orders(batch)
    return {
        tables = { "orders" },
        setup = "CREATE TABLE orders " .. ORDER_COLUMNS,
        batch = batch or 100,
        writes = { insert_orders("orders") },
    }
end

function shapes.mixed()
    local shape = shapes.orders()
    shape.writes = {
        insert_orders("orders", "$1 + 39"),
        "UPDATE orders SET status = 'packed', quantity = quantity + 1 WHERE id BETWEEN $1 AND $1 + 39",
        "DELETE FROM orders WHERE id BETWEEN $1 AND $1 + 19",
    }
    return shape
end

function shapes.wide()
    return {
        tables = { "orders" },
        setup = ("CREATE TABLE orders (id bigint PRIMARY KEY, %s, note text)"):format(
            table.concat(numbered(99, "number_# int, word_# text"), ", ")),
        batch = 100,
        writes = { ("INSERT INTO orders SELECT i, %s, md5(i::text) FROM generate_series($1, $2) i"):format(
            table.concat(numbered(99, "i * # % 9973, 'w' || (i + #) % 997"), ", ")) },
    }
end

function shapes.large_values()
    return {
        tables = { "orders" },
        setup = "CREATE TABLE orders (id bigint PRIMARY KEY, note text)",
        batch = 10,
        writes = { [[INSERT INTO orders SELECT i,
            (SELECT string_agg(repeat(md5(i || ':' || j), 2), '') FROM generate_series(1, 1600) j)
            FROM generate_series($1, $2) i]] },
    }
end

function shapes.many_tables()
    return {
        tables = numbered(1000, "orders_#"),
        setup = table.concat(numbered(1000, "CREATE TABLE orders_# " .. ORDER_COLUMNS), ";"),
        batch = 100,
        writes = { insert_orders("orders_{n}") },
    }
end

-- Updates that go round 10,000 rows of 1,000 accounts.
function shapes.ledger()
    return {
        tables = { "ledger" },
        setup = [[
            CREATE TABLE ledger (id bigint PRIMARY KEY, account int DEFAULT 0, amount int, note text);
            CREATE INDEX ON ledger (account);
            ALTER TABLE ledger REPLICA IDENTITY FULL;
            INSERT INTO ledger SELECT i, i % 1000 + 1, 0, 'entry' FROM generate_series(1, 10000) i]],
        batch = 100,
        writes = { "UPDATE ledger SET amount = amount + 1 WHERE id BETWEEN $1 % 10000 AND $1 % 10000 + 99" },
    }
end

return shapes
