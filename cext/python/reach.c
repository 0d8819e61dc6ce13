#include "python/reach.h"

int dropin_reaches(PyObject *comm, mpi_handle handle) {
    (void)comm, (void)handle;
    return 1;
}
