# PostgreSQL and two replicas. docs/deployment.md says how to start them.
x-longgame: &longgame
  build: .
  environment:
    LONGGAME_STORE: postgresql://longgame@store/longgame
    LONGGAME_TOKEN: ${LONGGAME_TOKEN:?Set LONGGAME_TOKEN}
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
  depends_on:
    store:
      condition: service_healthy

services:
  store:
    image: postgres:17
    environment:
      POSTGRES_USER: longgame
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "longgame"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1:
    <<: *longgame
    ports: ["127.0.0.1:8001:8000"]
    stop_grace_period: 40s
    restart: unless-stopped

  replica-2:
    <<: *longgame
    ports: ["127.0.0.1:8002:8000"]
    stop_grace_period: 40s
    restart: unless-stopped

  # For promote, rollback, refit and prune. It runs only when asked for.
  tools:
    <<: *longgame
    profiles: [tools]
    volumes:
      - ./runs:/runs:ro

volumes:
  store:
