"""Nonblocking calls."""
