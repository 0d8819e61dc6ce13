/* Python's part in `acoll run --profile`: it times methods, and knows the calling lines. See cext/profile. */
#pragma once
#include "python/state/state.h"

extern PyMethodDef profile_functions[];
