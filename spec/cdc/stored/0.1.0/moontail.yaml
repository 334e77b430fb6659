# These stores hold changes 1 to 3, of which the sink has handled the first; change 4 is still in the outbox.
namespace: app
state_dir: .
entries:
  - {name: db, kind: db.sql.sqlite, file: app.db}
  - {name: src, kind: db.cdc.sqlite, db_resource: "app:db", capture: triggers, mask: {t: [secret]}}
  - {name: out, kind: cdc.sink, from: "app:src", source: print.lua, capabilities: ["cdc:subscribe:*"]}
