name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the API is compared with that of the released commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch and the models
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

  lowest-versions:
    name: The default bundle with the lowest versions that it declares
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: python scripts/check_lowest.py -q -n auto

  quick-tests:
    name: Quick tests (${{ matrix.os }}, Python ${{ matrix.python }})
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
        python: ["3.11", "3.x"]  # the oldest, and the newest release
        include:
          - {os: ubuntu-latest, python: "3.x"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    env:
      PYTHONUTF8: "1"
    steps:
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - run: python -m pip install hatch
      - name: Show what this system enforces
        continue-on-error: true  # it also reports that no model is chosen
        run: hatch run ferrule doctor
      - run: hatch run test
