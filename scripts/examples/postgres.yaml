# Captures the Postgres database at DATABASE_URL, which needs wal_level=logical and a publication:
#   CREATE PUBLICATION demo FOR ALL TABLES;
namespace: demo
entries:
  - name: db
    kind: db.sql.postgres
    url: ${env:DATABASE_URL}

  - name: changes
    kind: db.cdc.postgres
    url: ${env:DATABASE_URL}
    slot_name: demo
    publication: demo
    temporary: true # leaves no slot behind
