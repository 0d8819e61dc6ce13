/* The requests of MPI_Comm_idup that the program hasn't completed. A set-up has to be careful beside them. */
#pragma once
#include "mpi/abi.h"

void duplicates_add(mpi_handle request);

/* Any request may be named. */
void duplicates_remove(mpi_handle request);
