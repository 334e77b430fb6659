namespace: app
state_dir: .
entries:
  - {name: origin, kind: db.cdc.postgres, url: "${env:REPLICA_URL}", slot_name: stored, tables: [public.origin]}
