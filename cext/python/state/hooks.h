/* What the engine asks of Python, on the thread of a call. */
#pragma once
#include "python/state/state.h"

/* Gives up the GIL. If the caller `attends`, its waits run signal handlers, which may end them. */
PyThreadState *engine_enter(bool attends);

/* The same, but only once the engine calls wait_hooks.unlock. Giving it up and taking it again would be a fifth of a
 * short call. */
void engine_enter_briefly(bool attends, PyThreadState **thread);

void engine_exit(PyThreadState *thread);

/* Needs no GIL. */
bool is_only_python_thread(void);

extern PyMethodDef hook_functions[];
