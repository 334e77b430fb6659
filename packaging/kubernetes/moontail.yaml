namespace: app
state_dir: /var/lib/moontail
state_url: ${env:STATE_URL}
entries:
  - {name: changes, kind: db.cdc.postgres, url: "${env:DATABASE_URL}", tables: [public.users]}
  - {name: replica, kind: db.sql.postgres, url: "${env:REPLICA_URL}"}
  - name: mirror
    kind: cdc.sink
    from: app:changes
    use: sql
    snapshot: true
    config: {db: "app:replica"}
    capabilities: ["cdc:subscribe:*", "db:app:replica"]
  - name: server
    kind: http.server
    listen: 0.0.0.0:8080
    operators: [{id: operator, token: "${env:OPERATOR_TOKEN}"}]
