/* The Python objects that the extension needs. All of cext/python runs with the GIL, unless it says otherwise. */
#pragma once
#include "python/state/numpy_api.h"

#include "base/error.h"
#include "mpi/abi.h"

extern struct python {
    PyObject *_Atomic hooks; /* acollpy/runtime/hooks.py, until Python begins to empty its modules */

    /* From acollpy/api/callbacks.py, since importing acoll must not import mpi4py. */
    bool ready;
    PyObject *callbacks;
    PyObject *methods[2][COLLECTIVES]; /* mpi4py's own, blocking and nonblocking */
    PyObject *mpi_exception;
    PyObject *(*request_new)(mpi_handle);
    PyObject *in_place, *bottom, *ops[OP_OTHER];
    PyTypeObject *comm_type, *intracomm_type, *datatype_type, *op_type, *raw_buffer_type;
    ptrdiff_t comm_handle_at; /* within the object */
    void *(*datatype_handle)(PyObject *), *(*op_handle)(PyObject *);
} py;

/* Fills in `py`. False after an exception. */
bool state_load(void);

/* The same, and the engine runs. */
bool state_prepare(void);
static inline bool state_ready(void) { return (py.ready && mpi.running) || state_prepare(); }

/* Calls a function of callbacks.py. The format is Py_BuildValue's, for a tuple. */
PyObject *call_back(const char *name, const char *format, ...);

static inline bool is_mpi_comm(PyObject *object) {
    return Py_IS_TYPE(object, py.intracomm_type) || PyObject_TypeCheck(object, py.comm_type);
}

static inline mpi_handle handle_of_comm(PyObject *comm) { return mpi_read_handle((char *)comm + py.comm_handle_at); }

/* These raise, and return false. What a hook has raised stays. */
bool raise_error(const struct error *error);
#define RAISE_OWN(...) (error_set(__VA_ARGS__), raise_error(error_latest()))
#define REFUSE(kind, ...) (PyErr_Format(PyExc_##kind, __VA_ARGS__), false)

/* The pending exception as a new reference, and the reverse, which borrows. */
PyObject *take_exception(void);
void raise_exception(PyObject *error);

/* Python 3.11 has it too, but only 3.12 lists it as stable. */
PyAPI_FUNC(PyObject *) PyObject_Vectorcall(PyObject *callable, PyObject *const *args, size_t count, PyObject *names);

#define FAST_WITH_KEYWORDS(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS

static inline PyObject *or_none(PyObject *object) { return object ? object : Py_None; }
