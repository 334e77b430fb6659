# `moontail run` starts these entries, and `moontail check` finds problems in them.
# An entry's id is namespace:name. Paths are relative to this file.
version: "1.0"
namespace: app
state_dir: .moontail # journals and checkpoints; keep it out of version control

entries:
  # A database that scripts can query. The file is created if it is missing.
  - name: db
    kind: db.sql.sqlite
    file: example.db

  # A source: it keeps that database's committed changes in a journal.
  # Triggers see every program's writes. If only scripts write, `capture: hook` is cheaper.
  - name: changes
    kind: db.cdc.sqlite
    db_resource: app:db
    capture: triggers

  # A source on Postgres looks like this. ${env:NAME} and ${file:PATH} keep secrets out of this file.
  # - name: pg
  #   kind: db.cdc.postgres
  #   url: ${env:DATABASE_URL}
  #   slot_name: moontail
  #   tables: [public.users, public.orders]
  #   mask: {public.users: [email]}

  # The console, health checks and /metrics. Open http://127.0.0.1:8080/ and sign in with this token.
  - name: console
    kind: http.server
    listen: 127.0.0.1:8080
    operators:
      - {id: me, token: "${file:operator.token}"} # keep that file out of version control

  # A script may do only what its policies allow.
  - name: access
    kind: security.policy
    policy:
      effect: allow
      actions: [db.get, cdc.source, cdc.subscribe]
      resources: ["app:db", "app:changes"]

  # A script. After an edit, `moontail reload` restarts it.
  - name: main
    kind: process.lua
    source: main.lua
    security:
      policies: ["app:access"]
