#include "collectives/linear.h"
#include "collectives/loans.h"

/* The root waits only for room. */
static bool by_segment(struct context *context, const struct call *call) {
    size_t peers = (size_t)context->member_count - 1;
    size_t piece = call->bytes * peers <= OUTBOX_BYTES ? call->bytes : OUTBOX_BYTES / peers / 64 * 64;
    size_t place = (size_t)(context->me - (context->me > call->root));
    bool root = context->me == call->root, stream = context->copying.streams_output;
    for (size_t done = 0; done < call->bytes; done += piece) {
        size_t part = least(call->bytes - done, piece);
        char *room = step_begin(context, peers * part, root);
        if (!room)
            return false;
        for (size_t k = 0; root && k < peers; k++)
            step_hand_over(context, room + k * part, call->input + (k + (k >= place)) * call->bytes + done, part);
        step_post(context);
        if (!root && !step_await(context, call->root))
            return false;
        if (call->output)
            copy_bytes(call->output + done,
                       root ? call->input + place * call->bytes + done : step_data(context, call->root) + place * part,
                       part, stream);
    }
    return true;
}

static bool by_loans(struct context *context, const struct call *call) {
    size_t whole = call->bytes * (size_t)context->size, own = (size_t)context->me * call->bytes;
    struct borrowed input;
    struct loan loan;
    if (!direct_lend_root(context, call, call->input, whole, &loan))
        return false;
    if (loan.transport == BY_SEGMENT)
        return by_segment(context, call);
    if (context->me == call->root)
        linear_keep_own(context, call);
    else if (!remote_borrow(context, call->root, loan, whole, &input) ||
             !remote_read(context, &input, own, call->output, call->bytes, context->copying.streams_output))
        return false;
    return direct_close_root(context, call);
}

static bool by_library(struct context *context, const struct call *call) {
    if (!library_suits(context, call))
        return linear_run(context, call);
    return LIBRARY_CALL(context, SCATTER, call->input, (int)call->bytes, mpi.is.byte,
                        (void *)library_input(call->output, NULL), (int)call->bytes, mpi.is.byte, call->root);
}

const struct forms scatter_forms = {by_segment, by_loans, by_library};
