name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  NEXTEST_PROFILE: ci
  SANDBOX_E2E_ARTIFACTS: ${{ github.workspace }}/artifacts

jobs:
  check:
    name: Lint and tests
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: scripts/mise run lint
      - run: scripts/mise run test
      - name: Let Chromium create the user namespace for its sandbox
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/mise run test:browser
      - if: always()
        uses: ./.github/actions/upload
        with: { name: tests }

  local:
    name: Scenarios on local
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: scripts/mise run e2e
      - if: always()
        uses: ./.github/actions/upload
        with: { name: local }

  cluster:
    name: ${{ matrix.lane }} with ${{ matrix.api }}
    strategy:
      fail-fast: false
      matrix:
        lane: [kind, k3s]
        api: [v1beta1, v1alpha1]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with: { openshell: v0.0.111 }
      - if: matrix.lane == 'k3s'
        name: Install k3d
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download v5.9.0 --repo k3d-io/k3d --pattern k3d-linux-amd64 --output "$RUNNER_TEMP/bin/k3d"
          chmod +x "$RUNNER_TEMP/bin/k3d"
      - run: scripts/mise run e2e:${{ matrix.lane }} -- --sandbox-api ${{ matrix.api }}
      - if: always()
        uses: ./.github/actions/upload
        with: { name: "${{ matrix.lane }}-${{ matrix.api }}" }
