"""Calls through mpi4py: on other platforms, on intercommunicators, and with ops that only the library has."""
