"""Timings of fedsweep. From the repository root: `python -m benchmarks.NAME --help`."""
