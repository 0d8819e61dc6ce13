/* What the engine asks of Python, on the thread of a call. */
#pragma once
#include "python/state/state.h"

/* The engine never runs with the GIL. If the caller `attends`, its waits run signal handlers, which may end them. */
PyThreadState *engine_enter(bool attends);
void engine_exit(PyThreadState *thread);

extern PyMethodDef hook_functions[];
