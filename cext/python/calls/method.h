/* What takes the place of one of mpi4py's methods. It shows the original's name, text and signature. */
#pragma once
#include "python/state/state.h"

/* As in a vectorcall of the original, so the first is `self`. */
struct invocation {
    PyObject *original, *const *args;
    Py_ssize_t count;
    PyObject *names;
};

struct replacement {
    const char *name;
    PyObject *(*serve)(const struct invocation *invocation, int detail);
    int detail;
};

/* NULL after an exception. */
PyObject *method_create(const struct replacement *method, PyObject *original);

static inline PyObject *method_pass(const struct invocation *call) {
    return PyObject_Vectorcall(call->original, call->args, (size_t)call->count, call->names);
}
