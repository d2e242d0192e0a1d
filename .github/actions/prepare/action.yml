name: Prepare
description: Installs Rust and, if asked, a released OpenShell CLI

inputs:
  openshell:
    description: The release whose CLI to put on PATH (Linux x86-64); a tag, `latest`, or `dev` for the nightly build
    default: ""

runs:
  using: composite
  steps:
    - shell: bash
      run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
    - uses: Swatinem/rust-cache@v2
    - if: inputs.openshell != ''
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        RELEASE: ${{ inputs.openshell }}
      run: |
        mkdir -p "$RUNNER_TEMP/bin"
        repository=ai-openshell/openshell
        case $RELEASE in
        v0.0.* | v0.1.[0-7]) repository=NVIDIA/OpenShell ;;
        latest) RELEASE=$(gh release view --repo "$repository" --json tagName --jq .tagName) ;;
        dev) echo "SANDBOX_E2E_CHART=oci://quay.io/ai-openshell/charts/openshell:0.0.0-dev" >>"$GITHUB_ENV" ;;
        esac
        gh release download "$RELEASE" --repo "$repository" --pattern openshell-x86_64-unknown-linux-musl.tar.gz --output - |
          tar -xzf - -C "$RUNNER_TEMP/bin"
        echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
