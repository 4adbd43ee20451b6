# A whole fleet on one machine. See docs/operations.md. In this folder:
#
#   echo "FLEET_PASSWORD=$(openssl rand -hex 16)" > .env
#   docker compose run --rm --no-deps gateway tokens create NAME --role admin
#   docker compose up -d
name: playhead

x-playhead: &playhead
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 60s
  configs:
    - source: settings
      target: /data/playhead.toml
  environment:
    PGPASSWORD: &password ${FLEET_PASSWORD:?Set FLEET_PASSWORD in .env, to 8 or more letters and digits}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: playhead
    AWS_SECRET_ACCESS_KEY: *password
    # For judges and replays, and for callers that bring no key. Each is passed on only if it is set.
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:
  depends_on:
    postgres:
      condition: service_healthy
    minio:
      condition: service_healthy
    rabbitmq:
      condition: service_healthy

services:
  gateway:
    <<: *playhead
    ports:
      - 127.0.0.1:8642:8642
    volumes:
      - gateway:/data/.playhead

  worker:
    <<: *playhead
    command: [worker]
    volumes:
      - worker:/data/.playhead

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: playhead
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, playhead]
      interval: 5s
      start_period: 60s

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    # The folder becomes the bucket.
    entrypoint: [sh, -c, mkdir -p /data/records && exec minio server /data]
    environment:
      MINIO_ROOT_USER: playhead
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
    volumes:
      - minio:/data
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4
    restart: unless-stopped
    # It files its queues under the host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: playhead
      RABBITMQ_DEFAULT_PASS: *password
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

configs:
  settings:
    content: |
      [store]
      database = "postgresql://playhead@postgres/playhead"
      blobs = "s3://records/playhead"
      queue = "amqp://playhead:${FLEET_PASSWORD}@rabbitmq/"

volumes:
  gateway:
  worker:
  postgres:
  minio:
  rabbitmq:
