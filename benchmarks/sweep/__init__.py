"""`python -m benchmarks.sweep` times seeded cases that nobody tuned for, beside the peers."""
