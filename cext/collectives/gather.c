#include "collectives/linear.h"
#include "collectives/loans.h"

/* The leaves wait only for room. */
static bool by_segment(struct context *context, const struct call *call) {
    bool root = context->me == call->root, stream = context->copying.streams_output;
    for (size_t done = 0; done < call->bytes; done += OUTBOX_BYTES) {
        size_t part = least(call->bytes - done, OUTBOX_BYTES);
        if (!step_post_bytes(context, root ? NULL : call->input + done, part, !root))
            return false;
        if (!root)
            continue;
        if (call->input)
            copy_bytes(call->output + (size_t)context->me * call->bytes + done, call->input + done, part, stream);
        for (int k = 1; k < context->member_count; k++) {
            int peer = step_ahead(context, k);
            if (!step_await(context, peer))
                return false;
            copy_bytes(call->output + (size_t)peer * call->bytes + done, step_data(context, peer), part, stream);
        }
        step_complete(context);
    }
    return true;
}

/* The root lends its output, so that all ranks copy at once. */
static bool by_loans(struct context *context, const struct call *call) {
    size_t whole = call->bytes * (size_t)context->size, own = (size_t)context->me * call->bytes;
    bool stream = context->copying.streams_output;
    struct borrowed output;
    struct loan loan;
    if (!direct_lend_root(context, call, call->output, whole, &loan))
        return false;
    if (loan.transport == BY_SEGMENT)
        return by_segment(context, call);
    if (context->me == call->root)
        linear_keep_own(context, call);
    else if (!remote_borrow(context, call->root, loan, whole, &output) ||
             !remote_write(context, &output, own, call->input, call->bytes, stream))
        return false;
    return direct_close_root(context, call);
}

static bool by_library(struct context *context, const struct call *call) {
    if (!library_suits(context, call))
        return linear_run(context, call);
    return LIBRARY_CALL(context, GATHER, library_input(call->input, NULL), (int)call->bytes, mpi.is.byte, call->output,
                        (int)call->bytes, mpi.is.byte, call->root);
}

const struct forms gather_forms = {by_segment, by_loans, by_library};
