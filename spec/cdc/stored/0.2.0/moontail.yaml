# ../record.lua says what these stores hold.
namespace: app
state_dir: .
entries:
  - {name: db, kind: db.sql.sqlite, file: app.db}
  - {name: src, kind: db.cdc.sqlite, db_resource: "app:db", capture: triggers, tables: [main.t]}
  - {name: lite, kind: db.sql.sqlite, file: replica.db}
  - {name: pg, kind: db.sql.postgres, url: "${env:REPLICA_URL}"}
  - {name: to_lite, kind: cdc.sink, from: "app:src", use: sql, snapshot: true, config: {db: "app:lite"},
     capabilities: ["cdc:subscribe:*", "db:app:lite"]}
  - {name: to_pg, kind: cdc.sink, from: "app:src", use: sql, snapshot: true, config: {db: "app:pg"},
     capabilities: ["cdc:subscribe:*", "db:app:pg"]}
  - {name: picky, kind: cdc.sink, from: "app:src", source: picky.lua, dead_letter: true,
     retry: {initial_delay: 1ms}, capabilities: ["cdc:subscribe:*"]}
  - {name: totals, kind: cdc.projection, group_id: totals, from: "app:src", db: "app:db", tables: {main.t: team},
     key: team, query: "SELECT count(*) AS members FROM t WHERE team = $1 GROUP BY team"}
  - {name: api, kind: http.server, listen: "${env:LISTEN}"}
  - {name: feed, kind: cdc.feed, from: "app:src", server: "app:api", site: eu,
     api_keys: [{id: key, token: admin, capabilities: [admin]}]}
