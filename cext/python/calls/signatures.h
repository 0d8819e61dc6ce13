/* The collectives as functions and as methods. */
#pragma once
#include "python/calls/method.h"

extern const struct replacement collective_methods[];
extern const struct replacement request_method; /* for any of MPI.Request's waits and tests */

bool signatures_start(PyObject *module);
