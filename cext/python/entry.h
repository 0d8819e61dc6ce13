/* One collective call, from its arguments to its result. */
#pragma once
#include "python/arguments.h"

/* `arguments->comm` is a communicator, or a context's capsule, whose calls aren't intercepted. */
PyObject *entry_call(const struct arguments *arguments);

void entry_start(void);
