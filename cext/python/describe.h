#pragma once
#include "python/state.h"

extern PyMethodDef describe_functions[];
