"""Euclidean distances: a cheap screen under a proven error bound, then exact answers."""
