/* NumPy memory handlers (NEP 49) that put arrays in the pool. */
#pragma once
#include "python/state/state.h"

extern PyMethodDef allocator_functions[];
