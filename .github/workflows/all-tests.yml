name: All tests

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  all-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.13
            3.11
      - uses: mamba-org/setup-micromamba@v3
      - name: Lint and test, with the whole runs that are marked slow
        run: sudo env "PATH=$PATH" .ci/run --all
