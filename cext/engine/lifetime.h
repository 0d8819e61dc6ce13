/* The engine runs from its first use after MPI_Init to the start of MPI_Finalize. api.h declares both ends. */
#pragma once
#include "mpi/abi.h"

static inline bool engine_runs(void) { return mpi.running || engine_start(); }
