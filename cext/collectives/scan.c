/* scan and exscan. */
#include "collectives/forms.h"

/* Each member reads the inputs of all lower ones. */
static bool one_shot(struct context *context, const struct call *call, size_t done, size_t part) {
    if (!step_post_bytes(context, call->input + done, part, context->me < context->member_count - 1))
        return false;
    for (int k = 0; k < context->me; k++) {
        if (!step_await(context, k))
            return false;
        context->sources[k] = step_data(context, k);
    }
    context->sources[context->me] = call->input + done;
    if (call->output)
        fold_sources(context, call, call_source_count(call, context->me, context->size), call->output + done, part);
    return true;
}

/* Each member folds every prefix of one slice, and posts them in a second step. */
static bool by_slices(struct context *context, const struct call *call, size_t done, size_t part) {
    size_t members = (size_t)context->member_count, slice = round_up(divide_up(part, members), 64);
    size_t start = least((size_t)context->me * slice, part);
    int folded = call_source_count(call, context->me, context->size);
    if (!step_post_bytes(context, call->input + done, part, true) || !step_await_all(context))
        return false;
    for (int k = 0; k < context->member_count; k++)
        context->sources[k] = step_data(context, k) + start;
    char *room = step_begin(context, members * slice, true);
    if (!room)
        return false;
    reduce_prefixes(room, slice, context->sources, call_source_count(call, context->size - 1, context->size),
                    part_of(part, start, slice) / element_bytes[call->element], call->element, call->op);
    step_post(context);
    if (!step_await_all(context))
        return false;
    for (size_t k = 0; folded && k * slice < part; k++)
        copy_bytes(call->output + done + k * slice, step_data(context, (int)k) + (size_t)(folded - 1) * slice,
                   part_of(part, k * slice, slice), context->copying.streams_output);
    return true;
}

static bool by_segment(struct context *context, const struct call *call) {
    bool whole = folds_in_one_shot(context, call);
    size_t members = (size_t)context->member_count,
           piece = whole ? OUTBOX_BYTES / 2 : OUTBOX_BYTES / members / 64 * 64 * members;
    for (size_t done = 0; done < call->bytes; done += piece)
        if (!(whole ? one_shot : by_slices)(context, call, done, least(call->bytes - done, piece)))
            return false;
    return true;
}

/* Loans gain nothing where each byte is folded on its way. But on two ranks an exscan is a bcast. */
static bool by_loans(struct context *context, const struct call *call) {
    char *buffer = call->output ? call->output : (char *)call->input;
    return context->size > 2 ? by_segment(context, call)
                             : bcast_forms.direct(context, &(struct call){BCAST, .bytes = call->bytes, .input = buffer,
                                                                          .output = buffer});
}

static bool by_library(struct context *context, const struct call *call) {
    mpi_handle type = library_type(call), op = library_op(context, call);
    /* Some libraries write to the output of an exscan on rank 0, or refuse a null one. */
    char *unused = call->output ? NULL : context_scratch(context, SCRATCH_DATA, least(call->bytes, MPI_PIECE));
    for (size_t done = 0; done < call->bytes; done += MPI_PIECE) {
        int count = (int)(least(call->bytes - done, MPI_PIECE) / element_bytes[call->element]);
        char *to = call->output ? call->output + done : unused;
        const void *from = library_input(call->input + done, to);
        if (!to || !LIBRARY_CALL(context, call->collective, from, to, count, type, op))
            return false;
    }
    return true;
}

const struct forms scan_forms = {by_segment, by_segment, by_library};
const struct forms exscan_forms = {by_segment, by_loans, by_library};
