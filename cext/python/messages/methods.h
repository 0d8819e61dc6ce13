/* The stand-ins for mpi4py's point-to-point methods, and for MPI.pickle's loads. */
#pragma once
#include "python/state/state.h"

extern PyMethodDef message_functions[];
