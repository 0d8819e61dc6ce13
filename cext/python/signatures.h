/* The collectives as Python functions, and as methods of communicators. */
#pragma once
#include "python/state.h"

bool signatures_start(PyObject *module);
