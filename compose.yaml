# Two replicas behind a proxy, on one PostgreSQL. docs/deployment.md has the start command.
x-replica: &replica
  build: .
  init: true
  restart: unless-stopped
  # Must exceed --shutdown-grace plus the time for the final commits.
  stop_grace_period: 20s
  environment:
    GRAPHPORT_STORE: postgres://graphport@postgres/graphport
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    GRAPHPORT_TOKENS: ${GRAPHPORT_TOKENS:?Set GRAPHPORT_TOKENS to name:secret}
    GRAPHPORT_ROLES: ${GRAPHPORT_ROLES:-}
    GRAPHPORT_PUBLIC_URL: ${GRAPHPORT_PUBLIC_URL:-http://localhost:4747}
  depends_on:
    postgres:
      condition: service_healthy

services:
  replica-1: *replica
  replica-2: *replica

  proxy:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:4747:4747"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [replica-1, replica-2]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: graphport
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=graphport"]
      interval: 2s
      retries: 30

volumes:
  data:
