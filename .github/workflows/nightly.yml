name: Nightly

on:
  pull_request: # runs only the faults on the real gateway
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  SANDBOX_E2E_ARTIFACTS: ${{ github.workspace }}/artifacts

jobs:
  real:
    name: Faults on the real gateway
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with: { openshell: v0.0.111 }
      - run: scripts/mise run e2e:explore -- --lane kind --known deploy/known-findings.json
      - if: always()
        uses: ./.github/actions/upload
        with: { name: explore-kind }

  control:
    name: The explorer against the simulator
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: scripts/mise run test:explore
      - if: always()
        uses: ./.github/actions/upload
        with: { name: explore-local }

  soak:
    name: Random endings, faults and kills
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: scripts/mise run soak
      - if: always()
        uses: ./.github/actions/upload
        with: { name: soak }
