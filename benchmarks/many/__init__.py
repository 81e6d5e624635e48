"""Fits with many components or clusters, on large real tables."""
