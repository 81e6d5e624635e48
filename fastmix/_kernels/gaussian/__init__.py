"""Gaussian densities, responsibilities and moments."""
