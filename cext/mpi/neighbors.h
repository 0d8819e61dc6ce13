/* A rank's neighbours in its communicator's topology. */
#pragma once
#include "mpi/abi.h"

struct neighbors {
    int degrees[2]; /* to how many it sends, and from how many it receives */
    int *ranks[2];  /* those, by block. MPI_PROC_NULL is negative. */
    bool cartesian;
};

/* Leaves one allocation in `*found`, or NULL if there is no topology. False after an error. */
bool neighbors_of(mpi_handle comm, int rank, struct neighbors **found);
