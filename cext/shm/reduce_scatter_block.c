#include "../reduce.h"
#include "shm.h"

/* An alltoall whose blocks are folded where they lie. In place is safe as it is there. */
bool shm_reduce_scatter_block(struct context *context, const struct call *call) {
    for (size_t done = 0, part; done < call->bytes; done += part) {
        part = shm_part(context, call->bytes - done);
        if (!shm_post_blocks(context, call, done, part) || !step_await_all(context))
            return false;
        context->sources[context->me] = call->input + (size_t)context->me * call->bytes + done;
        for (int k = 1; k < context->member_count; k++)
            context->sources[step_ahead(context, k)] = shm_block_from(context, k, part);
        reduce_fold(call->output + done, context->sources, context->member_count, part / element_bytes[call->element],
                    call->element, call->op);
    }
    return true;
}
