/* MPI's collectives: from their arguments to the engine's. */
#pragma once
#include "interpose/pass.h"

/* The name's `detail` is the collective. */
int collectives_serve(struct name *name, uintptr_t *words);

/* For MPI_Comm_idup, whose first word is the parent. With a `detail` it takes an info, and the name without one is two
 * earlier. */
int collectives_note_duplicate(struct name *name, uintptr_t *words);

/* For a constructor whose argument number `detail` gets the new communicator. */
int collectives_make_topology(struct name *name, uintptr_t *words);
