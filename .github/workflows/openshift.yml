name: OpenShift

on:
  workflow_dispatch:
    inputs:
      context:
        description: The context in the secret OPENSHIFT_KUBECONFIG
        required: true
      openshell:
        description: The OpenShell release
        default: latest

permissions:
  contents: read

# The chart has cluster-wide names, so a cluster takes one release at a time.
concurrency: openshift

jobs:
  openshift:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      NEXTEST_PROFILE: ci
      OPENSHELL_E2E_KUBE_CONTEXT: ${{ inputs.context }}
      SANDBOX_E2E_ARTIFACTS: ${{ github.workspace }}/artifacts
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with: { openshell: "${{ inputs.openshell }}" }
      - name: Write the kubeconfig
        env:
          CONTENTS: ${{ secrets.OPENSHIFT_KUBECONFIG }}
        run: |
          umask 077
          printenv CONTENTS >"$RUNNER_TEMP/kubeconfig"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >>"$GITHUB_ENV"
      - run: scripts/mise run e2e:openshift
      - if: always()
        uses: ./.github/actions/upload
        with: { name: openshift }
