"""Compile policy, cache, thread launch and explicit vectors."""
