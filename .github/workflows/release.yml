# Builds the wheels and the sdist of a tag, and keeps them as artifacts. It publishes nothing, and has never been run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make wheels
      - run: pip install dist/remx-*x86_64.whl && python wheels/try_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: dist

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip wheel . --no-deps --wheel-dir dist
      - run: pip install dist/*.whl && python wheels/try_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: dist
