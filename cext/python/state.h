/* The Python objects that the fast entry needs. Everything in this folder runs with the GIL, unless it says otherwise.
 */
#pragma once
#include "python/numpy_api.h"

#include "os/mpi_abi.h"

/* Filled from acollpy/support.py on the first call, since importing acoll must not start MPI. */
extern struct python {
    bool ready;
    PyObject *support;
    PyObject *in_place, *bottom, *ops[OP_OTHER];
    PyTypeObject *comm_type, *datatype_type, *op_type, *raw_buffer_type;
    void *(*comm_handle)(PyObject *), *(*datatype_handle)(PyObject *);
} py;

bool state_prepare(void);

static inline bool state_ready(void) { return (py.ready && mpi.running) || state_prepare(); }

/* Raise, and return false. */
bool raise_own(const char *name, const char *message);
bool raise_mpi(int code);
#define REFUSE(kind, ...) (PyErr_Format(PyExc_##kind, __VA_ARGS__), false)
