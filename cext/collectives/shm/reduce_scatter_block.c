#include "base/reduce.h"
#include "collectives/shm/blocks.h"
#include "collectives/shm/shm.h"

/* An alltoall whose blocks are folded where they lie. In place is safe as it is there. */
bool shm_fold_blocks(struct context *context, const struct call *call, size_t pitch) {
    for (size_t done = 0, part; done < call->bytes; done += part) {
        part = blocks_part(context, call->bytes - done);
        if (!blocks_post(context, call->input + done, pitch, part) || !step_await_all(context))
            return false;
        for (size_t at = 0, piece; at < part; at += piece) {
            piece = blocks_piece(context, part, at);
            context->sources[context->me] = call->input + (size_t)context->me * pitch + done + at;
            for (int k = 1; k < context->member_count; k++)
                context->sources[step_ahead(context, k)] = blocks_from(context, k, part, at);
            reduce_fold(call->output + done + at, context->sources, context->member_count,
                        piece / element_bytes[call->element], call->element, call->op);
        }
    }
    return true;
}

bool shm_reduce_scatter_block(struct context *context, const struct call *call) {
    return shm_fold_blocks(context, call, call->bytes);
}
