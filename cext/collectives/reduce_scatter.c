/* reduce_scatter and reduce_scatter_block. */
#include "collectives/blocks.h"
#include "collectives/loans.h"

/* In place, a step overwrites only bytes that have been posted, so a member posts its own block too. */
static bool fold_uneven_blocks(struct context *context, const struct call *call) {
    size_t members = (size_t)context->member_count, longest = 0, own = call->sends[context->me].bytes;
    for (size_t k = 0; k < members; k++)
        longest = most(longest, call->sends[k].bytes);
    size_t piece = call->bytes <= OUTBOX_BYTES ? longest : OUTBOX_BYTES / members / 64 * 64;
    for (size_t done = 0; done < longest; done += piece) {
        size_t total = 0, at = 0;
        for (size_t k = 0; k < members; k++) {
            at = k == (size_t)context->me ? total : at;
            total += part_of(call->sends[k].bytes, done, piece);
        }
        char *room = step_begin(context, total, true);
        if (!room)
            return false;
        for (size_t k = 0, part; k < members; k++, room += part)
            if ((part = part_of(call->sends[k].bytes, done, piece)) &&
                (k != (size_t)context->me || call->input == call->output))
                step_hand_over(context, room, call->sends[k].start + done, part);
        step_post(context);
        if (!step_await_all(context))
            return false;
        if (own <= done)
            continue;
        for (int k = 0; k < context->member_count; k++)
            context->sources[k] = step_data(context, k) + at;
        if (call->input != call->output)
            context->sources[context->me] = call->sends[context->me].start + done;
        fold_sources(context, call, context->member_count, call->output + done, part_of(own, done, piece));
    }
    return true;
}

static bool by_segment(struct context *context, const struct call *call) {
    return call->sends ? fold_uneven_blocks(context, call) : blocks_fold(context, call, call->bytes);
}

static bool by_loans(struct context *context, const struct call *call) {
    return direct_fold(context, call, by_segment);
}

/* In place, the result moves to the start only when all blocks are spent. */
static bool one_root_at_a_time(struct context *context, const struct call *call) {
    for (int root = 0; root < context->size; root++) {
        struct region block = call_sent(call, context->rank, root);
        struct call one = {REDUCE, call->element, call->op, root, block.bytes, .input = block.start};
        bool moves = root == context->rank && call->input == call->output;
        one.output = moves ? block.start : root == context->rank ? call->output : NULL;
        if (!reduce_forms.library(context, &one))
            return false;
    }
    struct region own = call_sent(call, context->rank, context->rank);
    if (call->input == call->output && own.bytes)
        move_bytes(call->output, own.start, own.bytes);
    return true;
}

static bool by_library(struct context *context, const struct call *call) {
    mpi_handle type = library_type(call), op = library_op(context, call);
    size_t size = element_bytes[call->element];
    const void *input = library_input(call->input, call->output);
    if (call->bytes * (call->sends ? 1 : (size_t)context->size) > MPI_PIECE)
        return one_root_at_a_time(context, call);
    if (!call->sends)
        return LIBRARY_CALL(context, REDUCE_SCATTER_BLOCK, input, call->output, (int)(call->bytes / size), type, op);
    int *counts = context_scratch(context, SCRATCH_REQUESTS, (size_t)context->size * sizeof(int));
    for (int k = 0; counts && k < context->size; k++)
        counts[k] = (int)(call->sends[k].bytes / size);
    return counts && LIBRARY_CALL(context, REDUCE_SCATTER, input, call->output, counts, type, op);
}

const struct forms reduce_scatter_block_forms = {by_segment, by_loans, by_library};
const struct forms reduce_scatter_forms = {by_segment, by_loans, by_library};
