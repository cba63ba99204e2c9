"""The benchmark suites. Run `python -m benchmarks --help` from the repository's root."""
