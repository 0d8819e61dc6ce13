"""Benchmarks, the tuner, and the files and reports that they make."""
