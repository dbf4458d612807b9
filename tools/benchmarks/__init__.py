"""Benchmarks of speed and memory. docs/speed.md has the results."""
