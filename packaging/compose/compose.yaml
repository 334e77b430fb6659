# Postgres with a table of users, and moontail keeping a copy of it in a second database.
# docs/guides/containers.md walks through it.
name: moontail
services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  moontail:
    build: ../..
    read_only: true
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      DATABASE_URL: postgres://postgres:${POSTGRES_PASSWORD}@postgres/shop
      REPLICA_URL: postgres://postgres:${POSTGRES_PASSWORD}@postgres/replica
    volumes:
      - ./moontail.yaml:/etc/moontail/moontail.yaml:ro
      - state:/var/lib/moontail

volumes:
  postgres:
  state:
