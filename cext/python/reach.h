/* Which communicators the drop-in serves. */
#pragma once
#include "python/state.h"

/* Asked at an intracommunicator's first call through a method: 1, 0 to leave it to the library for good, or -1 after
 * an exception. All its ranks must get the same answer. */
int dropin_reaches(PyObject *comm, mpi_handle handle);
