/* Which calls of mpi4py's methods the drop-in serves. */
#pragma once
#include "python/state.h"

/* Asked at an intracommunicator's first call through a method: 1, 0 to leave it to the library for good, or -1 after
 * an exception. All its ranks must get the same answer. */
int dropin_reaches(mpi_handle handle, int size);

/* False where the engine can't run and mpi4py may: in a forked child, outside MPI_Init and MPI_Finalize, where
 * sessions still work, and once Python has taken acoll's modules apart. */
static inline bool dropin_serves(void) { return (py.ready && mpi.running) || state_can_prepare(); }

/* Calls mpi4py's own method of that name. */
PyObject *dropin_pass(const char *name, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names);

extern PyMethodDef reach_functions[];
