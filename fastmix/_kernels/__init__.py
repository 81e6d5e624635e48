"""Compiled code: serial stages over tiles, and the kernels that launch them."""
