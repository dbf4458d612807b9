name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tested-versions:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v7
        with:
          node-version: "26"
      - run: bash .ci/run

  # Seeds and messages change between releases, so only the lessons' own assertions count here.
  newest-releases:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.x"
      - run: pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
      - run: pip install ".[gpt]" nbval
      - run: pytest --nbval-lax --nbval-current-env notebooks/en notebooks/zh

  # The oldest Python and torch that pyproject.toml accepts.
  oldest-torch:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: oldest
          create-args: -c conda-forge python=3.13 pytorch-cpu=2.10 pip
      - run: pip install ".[gpt]" nbval
      - run: python -c "import torch; assert torch.__version__.startswith('2.10.')"
      - run: pytest --nbval-lax --nbval-current-env notebooks/en

  # A learner's own way in: run.py from a clean clone, then the lessons in what it installed.
  other-systems:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, python: .venv/Scripts/python }
          - { os: macos-latest, python: .venv/bin/python }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python run.py --no-launch
      - run: ${{ matrix.python }} -m pip install --constraint constraints.txt nbval
      - run: ${{ matrix.python }} -m pytest --nbval-lax --nbval-current-env notebooks/en notebooks/zh
