/* Posting one nonblocking call. The usual case is all C; acollpy/api/nonblocking.py decides the others. */
#pragma once
#include "python/arguments.h"

/* Returns an acoll.Request, or for a strict call an MPI.Request. */
PyObject *post_call(const struct arguments *arguments);

extern PyMethodDef post_functions[];
