#include "python/state.h"

#include <pthread.h>

struct python py;
static bool forked;

static void on_fork(void) {
    forked = true;
    py.ready = false;
}

bool raise_own(const char *name, const char *message) {
    PyObject *errors = PyImport_ImportModule("acollpy.model.errors");
    PyObject *kind = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (kind)
        PyErr_SetString(kind, message);
    Py_XDECREF(errors);
    Py_XDECREF(kind);
    return false;
}

bool raise_mpi(int code) {
    Py_XDECREF(PyObject_CallMethod(py.support, "raise_mpi", "i", code));
    return false;
}

static void *pointer_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)); }

static bool take(PyObject *objects) {
    PyObject *ops, *comm_handle, *datatype_handle;
    if (!PyArg_ParseTuple(objects, "OOO!OOOOOO", &py.in_place, &py.bottom, &PyTuple_Type, &ops, &py.comm_type,
                          &py.datatype_type, &py.op_type, &py.raw_buffer_type, &comm_handle, &datatype_handle))
        return false;
    for (int op = 0; op < OP_OTHER; op++)
        if (!(py.ops[op] = PyTuple_GetItem(ops, op)))
            return false;
    return (py.comm_handle = pointer_in(comm_handle)) && (py.datatype_handle = pointer_in(datatype_handle));
}

bool state_prepare(void) {
    if (forked)
        return raise_own("Error", "a forked child can't take part in collectives");
    if (py.ready)
        return raise_own("Error", "MPI has been finalised");
    if (!py.support && !(py.support = PyImport_ImportModule("acollpy.api.callbacks")))
        return false;
    PyObject *objects = PyObject_CallMethod(py.support, "start", NULL); /* kept for good */
    if (!objects || !take(objects))
        return false;
    if (!py.ready)
        pthread_atfork(NULL, NULL, on_fork);
    return py.ready = true;
}
