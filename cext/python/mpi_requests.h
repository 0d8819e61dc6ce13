/* The drop-in's requests. Each has a *twin*, one of MPI's generalised requests, which its driver completes. So the
 * library can wait for it among any others, and the progress thread sees to it that such a wait ends. MPI.Request's
 * methods get a quicker way: they drive acoll's requests themselves before they ask the library. */
#pragma once
#include "python/requests.h"

/* Gives a request its twin before it is posted, and returns that as an MPI.Request. */
PyObject *mpi_request_for(struct posted *posted);

extern PyMethodDef mpi_request_functions[];
