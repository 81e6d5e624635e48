"""Plain Python loops in float64: the baselines of the benchmarks and the oracles of the tests.

They import nothing from fastmix, and favour being obviously right over being fast.
"""
