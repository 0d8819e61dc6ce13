/* The requests of MPI_Comm_idup that the program hasn't completed. A set-up has to be careful beside them. */
#pragma once
#include "mpi/abi.h"

void duplicates_add(mpi_handle request);

bool duplicates_include(mpi_handle request);
void duplicates_remove(mpi_handle request);
