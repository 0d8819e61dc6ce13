/* One call, from its Python arguments to its result. */
#pragma once
#include "python/calls/parse.h"

/* A nonblocking call returns an acoll.Request, or if it came by a method an MPI.Request. */
PyObject *entry_call(const struct given *given, bool nonblocking);
