/* MPI's waits and tests, which drive the engine's requests before they go on to the library. */
#pragma once
#include "interpose/pass.h"

/* The name's `detail`. */
enum wait_for { WAIT_FOR_NOTHING, WAIT_FOR_ONE, WAIT_FOR_ANY, WAIT_FOR_ALL };

int waits_serve(struct name *name, uintptr_t *words);
