/* The Python objects that the fast entry needs. Everything in this folder runs with the GIL, unless it says otherwise.
 */
#pragma once
#include "python/numpy_api.h"

#include "os/mpi_abi.h"

/* Filled from acollpy/api/callbacks.py on the first call, since importing acoll must not start MPI. */
extern struct python {
    bool ready;
    PyObject *support;
    PyObject *methods[2][COLLECTIVES]; /* mpi4py's own, blocking and nonblocking */
    struct counter *library_counters[COLLECTIVES];
    PyObject *mpi_exception;
    PyObject *count_threads; /* gives the number of Python's threads beside the main one */
    PyObject *(*request_new)(mpi_handle);
    PyObject *in_place, *bottom, *ops[OP_OTHER];
    PyTypeObject *comm_type, *datatype_type, *op_type, *raw_buffer_type, *request_type;
    PyTypeObject *intracomm_type;
    ptrdiff_t comm_handle_at; /* within the object */
    void *(*datatype_handle)(PyObject *), *(*request_handle)(PyObject *);
} py;

bool state_can_prepare(void);
bool state_prepare(void);
extern PyMethodDef state_functions[];

static inline bool state_ready(void) { return (py.ready && mpi.running) || state_prepare(); }

static inline bool is_mpi_comm(PyObject *object) {
    return Py_IS_TYPE(object, py.intracomm_type) || PyObject_TypeCheck(object, py.comm_type);
}

static inline mpi_handle handle_of_comm(PyObject *comm) { return mpi_read_handle((char *)comm + py.comm_handle_at); }

/* Raise, and return false. */
bool raise_own(const char *name, const char *message);
bool raise_mpi(int code);
#define REFUSE(kind, ...) (PyErr_Format(PyExc_##kind, __VA_ARGS__), false)

/* The pending exception as a new reference, and the reverse, which borrows. */
PyObject *take_exception(void);
void raise_exception(PyObject *error);

/* Whether Ctrl-C waits for its handler. */
bool interrupt_is_pending(void);

/* Python 3.11 has it too, but only 3.12 lists it as stable. */
PyAPI_FUNC(PyObject *) PyObject_Vectorcall(PyObject *callable, PyObject *const *args, size_t count, PyObject *names);

/* Calls `method(self, ...)` with the arguments of a fast call. */
PyObject *call_method(PyObject *method, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names);

#define FAST_WITH_KEYWORDS(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS

static inline PyObject *or_none(PyObject *object) { return object ? object : Py_None; }

static inline void counter_add(struct counter *counter, int transport, size_t bytes) {
    counter->calls[transport]++;
    counter->bytes[transport] += bytes;
}
