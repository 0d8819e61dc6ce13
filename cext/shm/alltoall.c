#include "shm.h"

/* In place is safe: a step overwrites only the bytes that it has just posted. */
bool shm_alltoall(struct context *context, const struct call *call) {
    size_t own = (size_t)context->me * call->bytes;
    bool stream = copy_should_stream(call->bytes * (size_t)context->size);
    for (size_t done = 0, part; done < call->bytes; done += part) {
        part = shm_part(context, call->bytes - done);
        if (!shm_post_blocks(context, call, done, part))
            return false;
        if (call->input != call->output)
            copy_bytes(call->output + own + done, call->input + own + done, part, stream);
        for (int k = 1; k < context->member_count; k++) {
            int peer = step_ahead(context, k);
            if (!step_await(context, peer))
                return false;
            copy_bytes(call->output + (size_t)peer * call->bytes + done, shm_block_from(context, k, part), part,
                       stream);
        }
        step_complete(context);
    }
    return true;
}
