#include "collectives/direct/direct.h"

enum { SWAP_BYTES = 256 << 10 };

/* In place, two ranks swap their blocks for each other, and each does one half. */
static bool swap_blocks(struct context *context, const struct call *call, const struct borrowed *theirs) {
    size_t half = least(round_up(call->bytes / 2, 64), call->bytes), far = (size_t)context->me * call->bytes;
    size_t done = context->me < theirs->member ? 0 : half, end = context->me < theirs->member ? half : call->bytes;
    size_t piece = theirs->local ? 8 << 10 : SWAP_BYTES;
    char *near = call->output + (size_t)theirs->member * call->bytes;
    char *spare = context_scratch(context, SCRATCH_DATA, SWAP_BYTES);
    for (size_t part; spare && done < end; done += part) {
        part = least(end - done, piece);
        if (!remote_read(context, theirs, far + done, spare, part, false) ||
            !remote_write(context, theirs, far + done, near + done, part, false))
            return false;
        copy_bytes(near + done, spare, part, false);
    }
    return spare;
}

bool direct_alltoall(struct context *context, const struct call *call) {
    size_t whole = call->bytes * (size_t)context->size, own = (size_t)context->me * call->bytes;
    bool in_place = call->input == call->output, stream = copy_should_stream(whole), reachable;
    if (!direct_lend(context, call, whole, in_place ? whole : 0) || !direct_await(context, &reachable))
        return false;
    for (int k = 0; reachable && k < context->member_count; k++)
        reachable = (direct_loans(context, k).output.bytes != 0) == in_place;
    if (!reachable)
        return shm_alltoall(context, call);

    for (int k = 1; k < context->member_count; k++) {
        int peer = step_ahead(context, k);
        struct borrowed theirs;
        if (!remote_borrow(context, peer, direct_loans(context, peer).input, whole, &theirs))
            return false;
        if (in_place
                ? !swap_blocks(context, call, &theirs)
                : !remote_read(context, &theirs, own, call->output + (size_t)peer * call->bytes, call->bytes, stream))
            return false;
    }
    /* The own block comes last, when it hides the wait for slower readers. */
    copy_fence();
    if (!step_signal(context))
        return false;
    if (!in_place)
        copy_bytes(call->output + own, call->input + own, call->bytes, stream);
    return step_await_all(context);
}
