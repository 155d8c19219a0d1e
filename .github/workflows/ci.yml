name: CI

on:
  push:
    branches: [main]
  pull_request:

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
