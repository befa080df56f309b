# One container per role:
#   docker compose -f docker/compose.yaml up --build --scale collector=4
# GIN_FILE is a preset or a file in gin/. RUN_ID names a folder in the volume `runs`.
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
  volumes:
    - &presets ../gin:/app/gin:ro
x-flags:
  - &gin --gin_files=gin/${GIN_FILE:-cartpole_ppo.gin}
  - &root --root_dir=/runs/${RUN_ID:-run}
  - &replay --replay_buffer_server_address=replay-server:8008
  - &variables --variable_container_server_address=variable-server:8009

services:
  replay-server:
    <<: *role
    # Compose refuses to build one tag twice. The other services use this image.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [replay_server, *gin, --port=8008, --listen=all]
  variable-server:
    <<: *role
    command: [variable_server, *gin, --port=8009, --listen=all]
  learner:
    <<: *role
    command: [learner, *gin, *root, *replay, *variables, --resume]
    volumes: [*presets, "runs:/runs"]
    stop_grace_period: 30s
  evaluator:
    <<: *role
    command: [evaluator, *gin, *root, *variables]
    volumes: [*presets, "runs:/runs"]
  collector:
    <<: *role
    command: [collector, *gin, *replay, *variables]
    scale: 2

volumes:
  runs:
