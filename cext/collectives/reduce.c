/* allreduce and reduce. A rank with no output only contributes. */
#include "collectives/blocks.h"
#include "collectives/levels.h"
#include "collectives/loans.h"

enum { TWO_LEVEL_BYTES = 2 << 10 };

static bool to_all(const struct call *call) { return row_of(call)->flow == FLOW_ALL; }

static bool await_sources(struct context *context, const char *input, size_t offset) {
    if (!step_await_all(context))
        return false;
    for (int k = 0; k < context->member_count; k++)
        context->sources[k] = (k == context->me ? input : step_data(context, k)) + offset;
    return true;
}

static bool one_shot(struct context *context, const struct call *call, size_t done, size_t part) {
    if (!step_post_bytes(context, call->input + done, part, to_all(call) || !call->output))
        return false;
    if (!call->output)
        return true;
    if (!await_sources(context, call->input + done, 0))
        return false;
    fold_sources(context, call, context->member_count, call->output + done, part);
    return true;
}

/* Each member folds one slice of all inputs, and posts the result in a second step. */
static bool by_slices(struct context *context, const struct call *call, size_t done, size_t part) {
    size_t slice = round_up(divide_up(part, (size_t)context->member_count), 64);
    size_t start = least((size_t)context->me * slice, part), end = least(start + slice, part);
    const char *input = call->input + done;
    char *room = step_begin(context, part, true);
    if (!room)
        return false;
    step_hand_over(context, room, input, start);
    step_hand_over(context, room + end, input + end, part - end);
    step_post(context);
    if (!await_sources(context, input, start) || !(room = step_begin(context, slice, true)))
        return false;
    fold_sources(context, call, context->member_count, call->output ? call->output + done + start : room, end - start);
    if (call->output && to_all(call))
        step_hand_over(context, room, call->output + done + start, end - start);
    step_post(context);
    for (int k = 1; call->output && k < context->member_count; k++) {
        int peer = step_ahead(context, k);
        if (!step_await(context, peer))
            return false;
        start = least((size_t)peer * slice, part);
        copy_bytes(call->output + done + start, step_data(context, peer), least(slice, part - start),
                   context->copying.streams_output);
    }
    if (call->output)
        step_complete(context);
    return true;
}

static bool two_levels(struct context *context, const struct call *call) {
    size_t count = quotient(call->bytes, element_bytes[call->element]);
    int op = call->op == OP_AVG ? OP_SUM : call->op, sources = 0;
    char *room;
    if (!step_post_bytes(context, call->input, call->bytes, true) ||
        (levels_leads(context) && !(sources = levels_await_group(context))) ||
        !(room = step_begin(context, call->bytes, true)))
        return false;
    if (sources == 1)
        copy_bytes(room, call->input, call->bytes, false);
    else if (sources)
        reduce_fold(room, context->sources, sources, count, call->element, op);
    step_post(context);
    if (!call->output)
        return true;
    if (!(sources = levels_await_leaders(context)))
        return false;
    reduce_fold(call->output, context->sources, sources, count, call->element, op);
    if (call->op == OP_AVG)
        reduce_divide(call->output, count, call->element, context->size);
    return true;
}

static bool by_segment(struct context *context, const struct call *call) {
    if (context->member_count == 2 && to_all(call))
        return blocks_fold(context, call, 0);
    /* Two levels aren't the sum in rank order, and would round a half type twice. */
    if (context->group_count > 1 && call->bytes <= TWO_LEVEL_BYTES && !context->status.settings.reproducible &&
        !element_is_half(call->element))
        return two_levels(context, call);
    bool whole = folds_in_one_shot(context, call);
    for (size_t done = 0; done < call->bytes; done += OUTBOX_BYTES)
        if (!(whole ? one_shot : by_slices)(context, call, done, least(call->bytes - done, OUTBOX_BYTES)))
            return false;
    return true;
}

static bool by_loans(struct context *context, const struct call *call) {
    return direct_fold(context, call, by_segment);
}

static bool by_library(struct context *context, const struct call *call) {
    mpi_handle type = library_type(call), op = library_op(context, call);
    for (size_t done = 0; done < call->bytes; done += MPI_PIECE) {
        int count = (int)(least(call->bytes - done, MPI_PIECE) / element_bytes[call->element]);
        char *to = call->output ? call->output + done : NULL;
        const void *from = library_input(call->input + done, to);
        if (!(to_all(call) ? LIBRARY_CALL(context, ALLREDUCE, from, to, count, type, op)
                           : LIBRARY_CALL(context, REDUCE, from, to, count, type, op, call->root)))
            return false;
    }
    return true;
}

const struct forms allreduce_forms = {by_segment, by_loans, by_library};
const struct forms reduce_forms = {by_segment, by_loans, by_library};
