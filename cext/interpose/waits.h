/* MPI's functions on requests. Waits and tests drive the engine's requests before they go on to the library. */
#pragma once
#include "interpose/pass.h"

/* The name's `detail`: one of each kind, added up. */
enum wait_for { WAIT_FOR_NOTHING, WAIT_FOR_ANY, WAIT_FOR_ALL, WAIT_FOR = 3 };
enum wait_on { WAIT_ON_POINTER = 0, WAIT_ON_VALUE = 4, WAIT_ON_ARRAY = 8, WAIT_ON = 12 };

int waits_serve(struct name *name, uintptr_t *words);
int waits_probe(struct name *name, uintptr_t *words);
int waits_start(struct name *name, uintptr_t *words);
int waits_free(struct name *name, uintptr_t *words);
