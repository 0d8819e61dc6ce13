/* Changes mpi4py's own types, for acollpy/dropin/patching.py. */
#pragma once
#include "python/state/state.h"

extern PyMethodDef patch_functions[];
