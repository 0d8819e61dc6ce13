#include "collectives/direct/direct.h"

/* The root would be idle, so it writes the last n-th of the buffer to every peer while they read the rest. */
bool direct_bcast(struct context *context, const struct call *call) {
    size_t written = call->bytes / (size_t)context->size,
           read = least(round_up(call->bytes - written, 64), call->bytes);
    bool root = context->me == call->root, stream = copy_should_stream(call->bytes), reachable;
    struct borrowed theirs;
    if (!direct_lend(context, call, call->bytes, 0) || !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return shm_bcast(context, call);

    for (int k = 1; root && k < context->member_count; k++) {
        int peer = step_ahead(context, k);
        if (!remote_borrow(context, peer, direct_loans(context, peer).input, call->bytes, &theirs) ||
            !remote_write(context, &theirs, read, call->input + read, call->bytes - read, stream))
            return false;
    }
    if (!root && !(remote_borrow(context, call->root, direct_loans(context, call->root).input, call->bytes, &theirs) &&
                   remote_read(context, &theirs, 0, call->output, read, stream)))
        return false;
    return direct_close(context);
}
