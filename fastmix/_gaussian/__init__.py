"""Gaussian algorithms in plain Python, shared by the public kernels and the mixtures."""
