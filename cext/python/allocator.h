/* NumPy memory handlers (NEP 49) that put arrays in the pool. */
#pragma once
#include "state.h"

extern PyMethodDef allocator_functions[];
