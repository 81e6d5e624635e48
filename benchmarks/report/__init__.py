"""`python -m benchmarks.report` measures the full table and writes docs/performance.md."""
