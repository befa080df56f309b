# One container per role:
#   docker compose -f docker/compose.yaml up --build --scale collector=4
# GIN_FILE is a preset or a file in gin/. RUN_ID names a folder in the volume `runs`.
# IMAGE and COLLECTOR_IMAGE name other images. To build under other names, give both.
# COLLECTOR_TARGET=cpu gives the collectors TensorFlow, which a stock agent needs.
# The run in that folder is resumed, so give each new run a RUN_ID of its own.
name: rollcast

x-role: &role
  image: ${IMAGE:-rollcast}
  platform: linux/amd64
  pull_policy: ${PULL_POLICY:-never} # Or Compose looks in a registry before it has built it.
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  environment:
    HOME: /tmp
  restart: on-failure:3
  depends_on:
    certificates: {condition: service_completed_successfully}
  volumes:
    - &presets ../gin:/app/gin:ro
    - &keys tls:/tls:ro
x-flags:
  - &gin --gin_files=gin/${GIN_FILE:-cartpole_ppo.gin}
  - &tls --tls_dir=/tls/${RUN_ID:-run}
  - &root --root_dir=/runs/${RUN_ID:-run}
  - &replay --replay_buffer_server_address=replay-server:8008
  - &variables --variable_container_server_address=variable-server:8009

services:
  certificates:
    <<: *role
    # Compose refuses to build one tag twice. All but the collectors use this image.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [certificates, *tls, --keep, --days=36500]
    depends_on: {}
    volumes: ["tls:/tls"]
  replay-server:
    <<: *role
    command: [replay_server, *gin, *tls, --port=8008]
  variable-server:
    <<: *role
    command: [variable_server, *gin, *tls, --port=8009]
  learner:
    <<: *role
    command: [learner, *gin, *tls, *root, *replay, *variables, --resume]
    volumes: [*presets, *keys, "runs:/runs"]
    stop_grace_period: 30s
  evaluator:
    <<: *role
    command: [evaluator, *gin, *tls, *root, *variables]
    volumes: [*presets, *keys, "runs:/runs"]
  collector:
    <<: *role
    image: ${COLLECTOR_IMAGE:-${IMAGE:-rollcast-collector}}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${COLLECTOR_TARGET:-collector}
    command: [collector, *gin, *tls, *replay, *variables]
    scale: 2

volumes:
  runs:
  tls:
