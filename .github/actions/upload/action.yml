name: Upload
description: Uploads the run's evidence and nextest's JUnit

inputs:
  name:
    description: The artifact's name
    required: true

runs:
  using: composite
  steps:
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        if-no-files-found: ignore
        path: |
          artifacts/
          target/nextest/ci/junit.xml
