"""Collectives on CUDA buffers. Importing any module of this package loads neither the driver, CuPy nor torch."""
