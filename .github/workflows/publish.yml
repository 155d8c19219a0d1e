name: Publish

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that every package has the tag's version
        run: |
          python scripts/set_version.py "${GITHUB_REF_NAME#v}"
          git diff --stat --exit-code
      - name: Check that errors will point to PyPI (see CONTRIBUTING.md)
        run: grep -x 'ON_PYPI = True' packages/core/src/ferrule/_util/install.py
      - run: python -m pip install hatchling twine
      - run: python scripts/dist.py dist
      - run: twine check --strict dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  tests:
    needs: build
    uses: ./.github/workflows/ci.yml

  # Only this job can get a token from PyPI, and it runs none of the repository's code.
  publish:
    needs: [build, tests]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true  # so that an upload that broke off can be run again
