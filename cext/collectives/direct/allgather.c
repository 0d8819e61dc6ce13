#include "collectives/direct/direct.h"

bool direct_allgather(struct context *context, const struct call *call) {
    size_t own_bytes, bytes;
    char *own = gathered_block(call, context->me, &own_bytes);
    bool stream = copy_should_stream(call->bytes * (call->receives ? 1 : (size_t)context->size)), reachable;
    if (!direct_lend(context, call, own_bytes, 0) || !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return shm_allgather(context, call);

    for (int k = 1; k < context->member_count; k++) {
        int peer = step_ahead(context, k);
        char *block = gathered_block(call, peer, &bytes);
        struct borrowed theirs;
        if (!remote_borrow(context, peer, direct_loans(context, peer).input, bytes, &theirs) ||
            !remote_read(context, &theirs, 0, block, bytes, stream))
            return false;
    }
    if (!step_signal(context))
        return false;
    if (own != call->input)
        copy_bytes(own, call->input, own_bytes, stream);
    return step_await_all(context);
}
