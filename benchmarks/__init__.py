"""Benchmarks of fastmix against plain loops and other libraries."""
