# Captures a SQLite database in memory. Name a file instead to keep it.
namespace: demo
entries:
  - name: db
    kind: db.sql.sqlite
    file: ":memory:"

  - name: changes
    kind: db.cdc.sqlite
    db_resource: demo:db
