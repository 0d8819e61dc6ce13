/* Copying and adding an array's rows by index, for acoll.Halo. */
#pragma once
#include "python/state/state.h"

extern PyMethodDef row_functions[];
