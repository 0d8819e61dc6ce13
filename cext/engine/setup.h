/* A communicator's set-up, in its first blocking call. It is one exchange of *tickets*, in which each rank says where
 * it runs, where its area is, and which rules and which network it has. From those, all ranks come to the same
 * conclusions. Rank 0's rules follow only if some rank lacks them, and a network is made only if they share none. */
#pragma once
#include "engine/communicator.h"

/* On a new communicator that has been entered. Without an `exchange`, the library carries it. False after an error; if
 * the communicator is still new then, all ranks have the same error, and may try again. */
bool setup_run(struct communicator *communicator, const struct exchange *exchange);

/* Collective, on one that is set up and entered: gives it an `own_comm`. */
bool setup_duplicate(struct communicator *communicator);

/* This process's calls of MPI_Comm_idup, on whichever communicator, that may still be pending. */
extern _Atomic int setup_pending_duplicates;
