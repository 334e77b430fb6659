# A small shop with live traffic, to try the console on. Copy this folder, and in the copy run:
#   export CONSOLE_LISTEN=127.0.0.1:8080 CONSOLE_TOKEN=secret
#   moontail exec setup.lua && moontail run
namespace: shop
entries:
  - {name: db, kind: db.sql.sqlite, file: shop.db}
  - {name: changes, kind: db.cdc.sqlite, db_resource: "shop:db", capture: triggers, tables: [customers, orders]}

  - name: console
    kind: http.server
    listen: ${env:CONSOLE_LISTEN}
    operators:
      - {id: you, token: "${env:CONSOLE_TOKEN}"}

  # A copy of the tables in another database.
  - {name: reporting, kind: db.sql.sqlite, file: reporting.db}
  - name: mirror
    kind: cdc.sink
    from: shop:changes
    use: sql
    capabilities: ["cdc:subscribe:*", "db:shop:reporting"]
    config: {db: "shop:reporting"}

  # A table of each customer's totals.
  - name: spending
    kind: cdc.projection
    group_id: spending
    from: shop:changes
    db: shop:db
    tables: {main.orders: customer_id}
    key: customer_id
    query: SELECT count(*) AS orders, sum(cents) AS cents FROM orders WHERE customer_id = $1 GROUP BY customer_id

  # A script that now and then fails.
  - name: receipts
    kind: cdc.sink
    from: shop:changes
    source: receipts.lua
    capabilities: ["cdc:subscribe:orders"]
    retry: {max_delay: 4s}

  # A feed with a site for each region. Its webhooks and subscriptions are made in the console.
  - name: partners
    kind: cdc.feed
    from: shop:changes
    server: shop:console
    site: "*"
    tenant_column: region
    payload_mode: snapshot
    allow_private: [127.0.0.1/32]
    api_keys:
      - {id: europe, token: "${env:CONSOLE_TOKEN}-europe", site: europe, capabilities: [admin]}

  - name: access
    kind: security.policy
    policy: {effect: allow, actions: [db.get], resources: ["shop:db"]}
  - name: traffic
    kind: process.lua
    source: traffic.lua
    security: {policies: ["shop:access"]}
