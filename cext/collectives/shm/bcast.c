#include "collectives/shm/shm.h"

/* Readers post before they wait, which frees the room of their previous step; the root waits only for room. */
bool shm_bcast(struct context *context, const struct call *call) {
    bool root = context->me == call->root, stream = copy_should_stream(call->bytes);
    for (size_t done = 0; done < call->bytes; done += OUTBOX_BYTES) {
        size_t part = least(call->bytes - done, OUTBOX_BYTES);
        char *room = step_begin(context, part, root);
        if (!room)
            return false;
        if (root)
            copy_hand_over(room, call->input + done, part);
        step_post(context);
        if (root)
            continue;
        if (!step_await(context, call->root))
            return false;
        copy_bytes(call->output + done, step_data(context, call->root), part, stream);
    }
    return true;
}
