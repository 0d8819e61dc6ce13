#pragma once
#include "python/state/state.h"

extern PyMethodDef describe_functions[];
