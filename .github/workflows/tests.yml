name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.13
            3.11
      - uses: mamba-org/setup-micromamba@v3
      - name: Lint and test, as root for the network namespaces
        run: sudo env "PATH=$PATH" .ci/run
