# The replica has three changes to `log` that the checkpoint does not cover, and one more is still in the outbox. Its
# table `t` still has the column `old`, which the source has dropped.
namespace: app
state_dir: .
entries:
  - {name: db, kind: db.sql.sqlite, file: app.db}
  - {name: replica, kind: db.sql.sqlite, file: replica.db}
  - {name: src, kind: db.cdc.sqlite, db_resource: "app:db", capture: triggers}
  - name: mirror
    kind: cdc.sink
    from: app:src
    use: sql
    config: {db: "app:replica"}
    capabilities: ["cdc:subscribe:*", "db:app:replica"]
    snapshot: true
