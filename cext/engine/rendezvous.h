/* The ranks of a new communicator tell each other their areas through the segment, with no message of the library's.
 *
 * MPI shows no id that is equal on all ranks, so a communicator is known by its group and its Fortran handle, which
 * is equal wherever the ranks have made and freed communicators alike. Two communicators could have each other's
 * handles on two ranks. But MPI demands one order of blocking calls on them, so a process comes to a rendezvous only
 * with a blocking call, and only if it has nothing else going on.
 *
 * Rank 0 invites, and the others count down. Either all of them meet, or none does and all use the library. */
#pragma once
#include "core/context.h"

/* The context has taken `area`. True if all have met; then the two lists are filled in for
 * context_attach. It waits for a short while at most, and not at all for a rank that is in the library's exchange. */
bool rendezvous(struct context *context, uint32_t area, int *ranks, uint32_t *areas);
