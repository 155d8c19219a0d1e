# One server, two workers and PostgreSQL. docs/serving.md says how to start it.
x-ferrule: &ferrule
  build: {context: ../.., dockerfile: examples/deploy/Dockerfile}
  environment:
    FERRULE_STORE: postgresql://ferrule:${POSTGRES_PASSWORD:?choose one with openssl rand -hex 32}@database/ferrule
    FERRULE_TOKEN: ${FERRULE_TOKEN:?choose one with openssl rand -hex 32}
    FERRULE_MODEL: ${FERRULE_MODEL:?name a model, as in openai:gpt-5}
    # These are passed on if you have set them.
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    ANTHROPIC_API_KEY:
  depends_on:
    database: {condition: service_healthy}
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # calls under way get 25 seconds
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"] # the sandboxes' scratch folders
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *ferrule
    command: [serve, --config, agent.yaml, --host, 0.0.0.0, --no-worker]
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/ready')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *ferrule
    command: [worker, --config, agent.yaml]
    deploy: {replicas: 2}

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: ferrule
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, ferrule]
      interval: 2s
      retries: 30

volumes:
  database:
