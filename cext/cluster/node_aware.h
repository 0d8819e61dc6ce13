/* The algorithms across nodes: steps within each node, and few, large messages between nodes.
 *
 * A *lane* is one member of each node, its *leader* there, and carries a slice of the data between the nodes. Short
 * data has one lane, so that a node sends one message where its members would send many. Long data has several, since
 * one core can't fill a network. It goes in passes, which bounds the scratch memory and keeps all levels of a tree
 * busy.
 *
 * They hold for any placement of ranks. Ops must commute; for AVG they only add, and they know no half types. */
#pragma once
#include "collectives/forms.h"

bool node_aware_allgather(struct context *context, const struct call *call);
bool node_aware_allreduce(struct context *context, const struct call *call);
bool node_aware_alltoall(struct context *context, const struct call *call);
bool node_aware_barrier(struct context *context, const struct call *call);
bool node_aware_bcast(struct context *context, const struct call *call);
bool node_aware_gather(struct context *context, const struct call *call);
bool node_aware_reduce(struct context *context, const struct call *call);
bool node_aware_reduce_scatter(struct context *context, const struct call *call);
bool node_aware_scatter(struct context *context, const struct call *call);
