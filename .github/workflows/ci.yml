name: CI
on: [push, pull_request]

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install nvcc
        run: |
          pip install --target "$RUNNER_TEMP/cuda" "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.2"
          ln -s lib "$RUNNER_TEMP/cuda/nvidia/cu13/lib64"
          echo "$RUNNER_TEMP/cuda/nvidia/cu13/bin" >> "$GITHUB_PATH"
      - run: bash .ci/run
