"""Measures Planloom beside its peers. See docs/performance.md; run `python -m benchmarks --help`."""
