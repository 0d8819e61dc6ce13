#include "collectives/loans.h"

/* Readers post before they wait, which frees the room of their previous step; the root waits only for room. */
static bool by_segment(struct context *context, const struct call *call) {
    bool root = context->me == call->root, stream = context->copying.streams_output;
    for (size_t done = 0; done < call->bytes; done += OUTBOX_BYTES) {
        size_t part = least(call->bytes - done, OUTBOX_BYTES);
        if (!step_post_bytes(context, call->input + done, part, root))
            return false;
        if (root)
            continue;
        if (!step_await(context, call->root))
            return false;
        copy_bytes(call->output + done, step_data(context, call->root), part, stream);
    }
    return true;
}

/* The root would be idle, so it writes the last n-th of the buffer to every peer while they read the rest. */
static bool by_loans(struct context *context, const struct call *call) {
    size_t written = call->bytes / (size_t)context->size,
           read = least(round_up(call->bytes - written, 64), call->bytes);
    bool root = context->me == call->root, stream = context->copying.streams_output, reachable;
    struct borrowed theirs;
    if (!direct_lend(context, call, call->bytes, 0) || !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return by_segment(context, call);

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

static bool by_library(struct context *context, const struct call *call) {
    return library_bcast(context, call->output, call->bytes, call->root);
}

const struct forms bcast_forms = {by_segment, by_loans, by_library};
