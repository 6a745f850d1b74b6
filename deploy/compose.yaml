# POSTGRES_PASSWORD=... docker compose -p nextcall -f deploy/compose.yaml up --scale worker=3
x-password: &password ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    # A Temporal node may open 120 connections: each of its four services has SQL_MAX_CONNS and
    # SQL_VIS_MAX_CONNS. This is enough for two nodes, and for tools. The default is 100.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 2s
      retries: 60

  # Safe to run at every start, and it migrates the schema when the version below is raised.
  schema:
    image: &tools temporalio/admin-tools:1.32.0
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      SQL_PASSWORD: *password
    entrypoint: [sh, -ec]
    command:
      - |
        for pair in temporal:temporal temporal_visibility:visibility; do
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $${pair%:*}"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema --schema-name "postgresql/v12/$${pair#*:}"
        done

  temporal:
    image: temporalio/server:1.32.0
    restart: unless-stopped
    depends_on:
      schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      SQL_MAX_CONNS: "20"
      SQL_VIS_MAX_CONNS: "10"
      BIND_ON_IP: 0.0.0.0
      NUM_HISTORY_SHARDS: "128" # Fixed for the life of the database.
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/settings.yaml
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    volumes:
      - ./temporal-settings.yaml:/etc/temporal/settings.yaml:ro
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60

  # This retries, because a server takes several seconds to start and to see a new namespace. If it
  # exited with an error instead, Compose would not start the workers.
  namespace:
    image: *tools
    depends_on:
      temporal: { condition: service_healthy }
    environment: &client
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -c]
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace default >/dev/null ||
            temporal operator namespace create --namespace default --retention 720h
          temporal operator search-attribute create --namespace default \
            --name NextcallState --type Keyword && exit 0
          sleep 2
        done
        exit 1

  ui:
    image: temporalio/ui:2.54.1
    restart: unless-stopped
    depends_on:
      temporal: { condition: service_healthy }
    environment: *client
    ports:
      - 127.0.0.1:8233:8080

  worker:
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    depends_on:
      namespace: { condition: service_completed_successfully }
    environment: *client
    command:
      [worker, --grace, 20s, --max-memory, 500M, --metrics, "0.0.0.0:9464", --health, ":9465"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9465/ready')"]
      start_period: 30s
    # --grace, and 40 s more to give runs back to their queues and close the lifespan.
    stop_grace_period: 60s

volumes:
  data:
