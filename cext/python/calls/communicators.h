/* The engine's communicator for a Python object, and what Python does with one beside collectives. */
#pragma once
#include "engine/communicator.h"
#include "python/state/state.h"

/* For one of mpi4py's communicators, or a Context of runtime/context.py. False after an exception. `*found` is NULL if
 * all its calls are the library's. */
bool communicator_in(PyObject *comm, bool as_mpi, struct communicator **found);

extern PyMethodDef communicator_functions[];
