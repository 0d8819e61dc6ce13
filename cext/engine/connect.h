/* A communicator's first exchange. Each rank names the node that its process has set up, and an area that it has taken
 * there. If all name the same one, under the same settings and tables, the context is made from that. Otherwise the
 * host language sets up a new node. api.h declares the rest. */
#pragma once
#include "core/context.h"
#include "os/mpi_abi.h"

/* `node` may be NULL. If a `nonblocking` call is the first, nothing further is done on `comm` after the exchange, so a
 * node with ranks on other nodes isn't offered. One of the next two functions follows. */
bool connect_prepare(struct context *context, mpi_handle comm, struct node *node, bool nonblocking);

/* Posts the exchange to the library, without waiting. */
bool connect_post(struct context *context);

/* Tries a rendezvous if the process is `undivided`: this is its main thread, Python has no other, and no call is in
 * flight. Failing that, it posts, and calls connect_advance until the outcome is known or for as long as a wait goes
 * without looking around. */
int connect_briefly(struct context *context, bool undivided);

/* Once the outcome is known, and the tickets are no longer needed. */
void connect_finish(struct context *context);
