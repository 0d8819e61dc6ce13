#include "collectives/shm/shm.h"

static size_t part_of(size_t bytes, size_t done) { return bytes > done ? least(bytes - done, OUTBOX_BYTES) : 0; }

bool shm_allgather(struct context *context, const struct call *call) {
    if (context->member_count == 2 && !call->receives)
        return shm_exchange_blocks(context, call, 0);
    size_t longest = call->receives ? 0 : call->bytes, own_bytes, bytes;
    for (int k = 0; call->receives && k < context->size; k++)
        longest = most(longest, call->receives[k].bytes);
    char *own = gathered_block(call, context->me, &own_bytes);
    bool stream = copy_should_stream(longest * (size_t)context->size);

    for (size_t done = 0; done < longest; done += OUTBOX_BYTES) {
        size_t part = part_of(own_bytes, done);
        char *room = step_begin(context, part_of(longest, done), part);
        if (!room)
            return false;
        if (part)
            copy_hand_over(room, call->input + done, part);
        step_post(context);
        if (part && own != call->input)
            copy_bytes(own + done, call->input + done, part, stream);
        for (int k = 1; k < context->member_count; k++) {
            int peer = step_ahead(context, k);
            char *block = gathered_block(call, peer, &bytes);
            if (!step_await(context, peer))
                return false;
            if (bytes > done)
                copy_bytes(block + done, step_data(context, peer), part_of(bytes, done), stream);
        }
        step_complete(context);
    }
    return true;
}
