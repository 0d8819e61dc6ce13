/* `shm`: collectives of one node, with two copies through the segment. Long data goes in several steps, so that one
 * rank's reading overlaps another's writing. There are two members or more. */
#pragma once
#include "../call.h"
#include "../copy.h"
#include "../step.h"

bool shm_alltoall(struct context *context, const struct call *call);
bool shm_allgather(struct context *context, const struct call *call); /* and allgatherv */
bool shm_reduce(struct context *context, const struct call *call);    /* and allreduce */
bool shm_reduce_scatter_block(struct context *context, const struct call *call);
bool shm_bcast(struct context *context, const struct call *call);
bool shm_barrier(struct context *context, const struct call *call);

/* How much of each block one step carries when every peer gets its own. */
static inline size_t shm_part(const struct context *context, size_t left) {
    size_t peers = (size_t)context->member_count - 1;
    return left * peers <= OUTBOX_BYTES ? left : OUTBOX_BYTES / peers / 64 * 64;
}

/* Posts bytes [done, done + part) of each peer's block, the nearest peer ahead first. */
static inline bool shm_post_blocks(struct context *context, const struct call *call, size_t done, size_t part) {
    char *room = step_begin(context, part * (size_t)(context->member_count - 1), true);
    if (!room)
        return false;
    for (int k = 1; k < context->member_count; k++, room += part)
        copy_bytes(room, call->input + (size_t)step_ahead(context, k) * call->bytes + done, part, false);
    step_post(context);
    return true;
}

/* What the member `distance` ahead posted for this rank. */
static inline const char *shm_block_from(const struct context *context, int distance, size_t part) {
    return step_data(context, step_ahead(context, distance)) + (size_t)(context->member_count - 1 - distance) * part;
}

/* Two levels: each group's leader hears from its group, and everybody from the leaders. That is a step more, but far
 * fewer cache lines cross between caches and sockets. These list the awaited members' data in context->sources, and
 * return their number, or 0 after a failure. */
int shm_await_group(struct context *context);
int shm_await_leaders(struct context *context);

static inline bool shm_leads(const struct context *context) {
    return context->members[context->me].leader == context->me;
}
