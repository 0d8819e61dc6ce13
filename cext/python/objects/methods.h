/* mpi4py's lower-case collectives, as methods of its communicators. */
#pragma once
#include "python/state.h"

extern PyMethodDef object_methods[];
