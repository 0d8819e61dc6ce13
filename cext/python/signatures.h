/* The collectives as Python functions, and as methods of wrapped communicators. */
#pragma once
#include "python/state.h"

extern PyMethodDef signature_functions[];

bool signatures_start(void);
