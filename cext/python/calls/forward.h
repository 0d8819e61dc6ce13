/* The calls that Python or mpi4py have to make. */
#pragma once
#include "interpose/pass.h"
#include "python/calls/method.h"
#include "python/calls/parse.h"

/* Calls one of mpi4py's own methods. Its calls of MPI take that route, and an error of acoll's is raised as such. */
PyObject *forward_method(enum route route, const struct invocation *call);

/* The same for the collective's own method. `given->comm` may be a Context. */
PyObject *forward_given(enum route route, const struct given *given, bool nonblocking);

/* Leaves a call to the function of that name in callbacks.py. */
PyObject *forward_to_python(const char *function, const struct given *given, bool nonblocking);

extern PyMethodDef forward_functions[];
