/* The set-up of a communicator whose first call is nonblocking, while the program goes on to other collectives on it.
 *
 * Usually the exchange of engine/connect.h is all that it takes. If not, the host language needs further exchanges,
 * outside the program's order. It can't have a duplicate: that copies attributes, and Open MPI's Comm_idup hangs when a
 * Comm_dup or a nonblocking collective follows it. There are two ways:
 *
 * - The program's thread also makes a persistent allgather, which may be started in any order. But Intel MPI 2021.19
 *   gives stale data from a restarted one, and older libraries have none.
 * - The host language calls Comm_create_group. But that can't be given up, and Open MPI's sends messages that a receive
 *   for any tag would take.
 *
 * api.h declares the rest. */
#pragma once
#include "core/context.h"

/* After connect_prepare. Never waits. */
bool background_start(struct context *context);

/* For a context with an area on a node that has all of COMM_WORLD. Tests the exchange once. Anything but
 * CONNECTION_PENDING and CONNECTION_MADE leaves the rest to the host language, which also explains a wait that may have
 * no end. */
int background_advance(struct context *context);
