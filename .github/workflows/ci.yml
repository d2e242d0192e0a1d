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
    name: Scenarios on local, as OpenShell ${{ matrix.reading }}
    strategy:
      fail-fast: false
      matrix:
        reading: ["0.0.111", "0.1"]
    env:
      SANDBOX_SIM_VERSION: ${{ matrix.reading }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: scripts/mise run e2e
      - if: always()
        uses: ./.github/actions/upload
        with: { name: "local-${{ matrix.reading }}" }

  cluster:
    name: ${{ matrix.lane }}, OpenShell ${{ matrix.openshell }}, Agent Sandbox ${{ matrix.agent-sandbox }}${{ matrix.replicas && ', with replicas' || '' }}
    strategy:
      fail-fast: false
      matrix:
        # Agent Sandbox v0.4.6 serves v1alpha1, and the others v1beta1.
        include:
          - { lane: kind, openshell: v0.0.111, agent-sandbox: v0.4.6 }
          - { lane: kind, openshell: v0.0.111, agent-sandbox: v0.5.6 }
          - { lane: k3s, openshell: v0.0.111, agent-sandbox: v1.0.13 }
          # The last release on which a client certificate is no login.
          - { lane: kind, openshell: v0.1.2, agent-sandbox: v1.0.13 }
          - { lane: k3s, openshell: latest, agent-sandbox: v0.4.6 }
          - { lane: kind, openshell: latest, agent-sandbox: v1.0.15 }
          - { lane: kind, openshell: dev, agent-sandbox: v1.0.15 }
          # 0.0.111 does not work with two.
          - { lane: kind, openshell: latest, agent-sandbox: v1.0.15, replicas: 2 }
    env:
      AGENT_SANDBOX_VERSION: ${{ matrix.agent-sandbox }}
      SANDBOX_E2E_REPLICAS: ${{ matrix.replicas }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with: { openshell: "${{ matrix.openshell }}" }
      - if: matrix.lane == 'k3s'
        name: Install k3d
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download v5.9.0 --repo k3d-io/k3d --pattern k3d-linux-amd64 --output "$RUNNER_TEMP/bin/k3d"
          chmod +x "$RUNNER_TEMP/bin/k3d"
      - run: scripts/mise run e2e:${{ matrix.lane }}
      - if: always()
        uses: ./.github/actions/upload
        with: { name: "${{ matrix.lane }}-${{ matrix.openshell }}-${{ matrix.agent-sandbox }}-${{ matrix.replicas || 1 }}" }
