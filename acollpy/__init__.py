"""Fast collectives for mpi4py."""
