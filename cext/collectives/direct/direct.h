/* `direct`: collectives of one node, with one copy straight between the ranks' buffers. In the first step each member
 * lends its buffers; in the second it says that it is done with those of the others. If any buffer is out of reach,
 * all members see that, and go through the segment. There are two members or more. */
#pragma once
#include "transport/remote.h"
#include "collectives/shm/shm.h"

bool direct_alltoall(struct context *context, const struct call *call);
bool direct_allgather(struct context *context, const struct call *call); /* and allgatherv */
bool direct_reduce(struct context *context, const struct call *call);    /* and allreduce, reduce_scatter_block */
bool direct_bcast(struct context *context, const struct call *call);

struct loans {
    struct loan input, output;
};

/* Posts the first step. A buffer of 0 bytes isn't lent. */
bool direct_lend(struct context *context, const struct call *call, size_t input_bytes, size_t output_bytes);

/* Awaits all members' loans, unless this one's own settle it that they go through the segment. */
bool direct_await(struct context *context, bool *reachable);

/* Valid until the second step. */
static inline struct loans direct_loans(const struct context *context, int member) {
    struct loans loans;
    memcpy(&loans, step_data(context, member), sizeof loans);
    return loans;
}

static inline bool direct_close(struct context *context) {
    copy_fence();
    return step_barrier(context);
}
