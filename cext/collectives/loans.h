/* The steps of `direct`. In the first each member lends its buffers; in the second it says that it is done with those
 * of the others. If any buffer is out of reach, all members see that, and go through the segment. */
#pragma once
#include "collectives/forms.h"
#include "transport/remote.h"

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

/* Where only the root lends. The others learn of its loan, and later tell it that they are done. */
bool direct_lend_root(struct context *context, const struct call *call, const void *start, size_t bytes,
                      struct loan *loan);
bool direct_close_root(struct context *context, const struct call *call);

/* Where the sender of each block chooses how it travels. */
enum way { WAY_IN_NOTE, WAY_LENT, WAY_BY_CHANNEL };

/* allreduce, reduce and the forms of reduce_scatter, or else `otherwise`. */
bool direct_fold(struct context *context, const struct call *call, form *otherwise);
