"""Benchmarks. `benchmarks/run` runs them all and writes docs/performance.md; each also runs with `python -m`."""
