/* `shm`: collectives of one node, with two copies through the segment. Long data goes in several steps, so that one
 * rank's reading overlaps another's writing. There are two members or more. */
#pragma once
#include "core/call.h"
#include "base/copy.h"
#include "transport/step.h"

bool shm_alltoall(struct context *context, const struct call *call);
bool shm_allgather(struct context *context, const struct call *call); /* and allgatherv */
bool shm_reduce(struct context *context, const struct call *call);    /* and allreduce */
bool shm_reduce_scatter_block(struct context *context, const struct call *call);
bool shm_bcast(struct context *context, const struct call *call);
bool shm_barrier(struct context *context, const struct call *call);

/* alltoall and reduce_scatter_block, of input blocks that are `pitch` bytes apart. With a pitch of 0 they are allgather
 * and allreduce, which is the quickest way to do those between two members. */
bool shm_exchange_blocks(struct context *context, const struct call *call, size_t pitch);
bool shm_fold_blocks(struct context *context, const struct call *call, size_t pitch);

/* Two levels: each group's leader hears from its group, and everybody from the leaders. That is a step more, but far
 * fewer cache lines cross between caches and sockets. These list the awaited members' data in context->sources, and
 * return their number, or 0 after a failure. */
int shm_await_group(struct context *context);
int shm_await_leaders(struct context *context);

static inline bool shm_leads(const struct context *context) {
    return context->members[context->me].leader == context->me;
}
