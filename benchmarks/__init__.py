"""Benchmarks of speed, memory and accuracy. See docs/benchmarks.md."""
