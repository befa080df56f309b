name: Image

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

jobs:
  image:
    # IMAGE is a name in Artifact Registry, where Vertex AI can pull it: see docs/operations/vertex.md.
    if: vars.IMAGE != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        target: [cpu, gpu, tpu, collector]
    env:
      IMAGE: ${{ vars.IMAGE }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - name: Build
        run: >-
          docker build --file=docker/Dockerfile --target="$TARGET" --tag=built
          --build-arg=EXTRAS=box2d,gcp,mario,mlflow,video .
      - name: Run the smoke test inside
        if: matrix.target != 'collector'
        run: docker run --rm --network=none built smoke_test
      - uses: google-github-actions/auth@v3
        with:
          project_id: ${{ vars.GCP_PROJECT }}
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      - uses: google-github-actions/setup-gcloud@v3
      - name: Push
        run: |
          gcloud auth configure-docker "${IMAGE%%/*}" --quiet
          for tag in "$TARGET" "$TARGET-${GITHUB_SHA::12}"; do
            docker tag built "${IMAGE%:*}:$tag"
            docker push "${IMAGE%:*}:$tag"
          done
