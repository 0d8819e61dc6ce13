/* alltoallv and alltoallw on one node, for both `shm` and `direct`. */
#pragma once
#include "core/call.h"
#include "core/context.h"

bool pairs_exchange(struct context *context, const struct call *call, bool may_lend);

/* A barrier of the members, which fails on all of them if a pair among them disagrees on its size. */
bool pairs_compare(struct context *context, const struct call *call);

/* Sends and receives by channels the blocks with other ranks that have more than `beyond` bytes. */
bool pairs_by_channels(struct context *context, const struct call *call, size_t beyond);
