name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # Debian 12 with Node.js 26. It has no GCC 16, so ./bootstrap builds with clang 22. The tests
    # open perf events, load BPF programs and create cgroups, and BPF reports the host's pids.
    container:
      image: node:26-bookworm
      options: --privileged --pid=host --cgroupns=host
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
