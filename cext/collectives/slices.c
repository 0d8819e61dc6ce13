/* The reductions of `direct`. Each member reads its slice of every input piece by piece, folds the piece, and writes it
 * to every output that wants it. Nobody else touches that slice, so in place is safe. */
#include "collectives/loans.h"

/* A mapped piece stays in L1 between folding and writing. A piece that the kernel copies has to outweigh the call. */
enum { MAPPED_PIECE = 8 << 10, KERNEL_PIECE = 256 << 10, KERNEL_PIECES_TOGETHER = 4 << 20 };

struct lender {
    struct borrowed input, output;
    bool wants_result;
};

struct work {
    struct lender *peers;
    size_t piece;
    char *spare; /* a piece per member */
    bool stream;
};

static bool prepare(struct context *context, const struct call *call, size_t input_bytes, struct work *work) {
    size_t members = (size_t)context->member_count;
    bool mapped = true;
    if (!(work->peers = context_scratch(context, SCRATCH_TRANSFERS, members * sizeof *work->peers)))
        return false;
    work->peers[context->me].wants_result = false;
    for (int k = 1; k < context->member_count; k++) {
        int member = step_ahead(context, k);
        struct loans loans = direct_loans(context, member);
        struct lender *peer = &work->peers[member];
        peer->wants_result = row_of(call)->input == SHAPE_ONE && call_flows(call, context->me, member);
        if (!remote_borrow(context, member, loans.input, input_bytes, &peer->input) ||
            !remote_borrow(context, member, loans.output, peer->wants_result ? call->bytes : 0, &peer->output))
            return false;
        mapped &= peer->input.local && (peer->output.local || !peer->wants_result);
    }
    work->piece = mapped ? MAPPED_PIECE : least(KERNEL_PIECE, KERNEL_PIECES_TOGETHER / members / 4096 * 4096);
    work->stream = context->copying.streams_output;
    return (work->spare = context_scratch(context, SCRATCH_DATA, members * work->piece));
}

struct fold {
    struct context *context;
    const struct call *call;
    char *to;
    size_t bytes;
};

static void make_fold(void *argument) {
    const struct fold *fold = argument;
    fold_sources(fold->context, fold->call, fold->context->member_count, fold->to, fold->bytes);
}

/* `result` is NULL on a rank with no output. */
static bool fold_piece(struct context *context, const struct call *call, const struct work *work, size_t at,
                       size_t bytes, char *result) {
    for (int k = 0; k < context->member_count; k++) {
        int member = step_ahead(context, k);
        const struct borrowed *input = &work->peers[member].input;
        char *spare = work->spare + (size_t)member * work->piece;
        context->sources[member] = k == 0 ? call->input + at : input->local ? input->local + at : spare;
        if (k && !input->local && !remote_read(context, input, at, spare, bytes, false))
            return false;
    }
    bool around_cache = work->stream && result != call->input + at;
    char *folded = result && !around_cache ? result : work->spare + (size_t)context->me * work->piece;
    if (!remote_touch(context, make_fold, &(struct fold){context, call, folded, bytes}))
        return false;
    if (result && result != folded)
        copy_bytes(result, folded, bytes, true);
    for (int k = 1; k < context->member_count; k++) {
        const struct lender *peer = &work->peers[step_ahead(context, k)];
        if (peer->wants_result && !remote_write(context, &peer->output, at, folded, bytes, around_cache))
            return false;
    }
    return true;
}

bool direct_fold(struct context *context, const struct call *call, form *otherwise) {
    bool scatters = row_of(call)->input != SHAPE_ONE, reachable;
    size_t input_bytes = call->bytes * (row_of(call)->input == SHAPE_BLOCKS ? (size_t)context->size : 1);
    size_t slice = round_up(divide_up(call->bytes, (size_t)context->size), 64);
    size_t start = least((size_t)context->me * slice, input_bytes), end = least(start + slice, input_bytes);
    if (scatters) {
        struct region own = call_sent(call, context->me, context->me);
        start = own.bytes ? (size_t)(own.start - call->input) : 0;
        end = start + own.bytes;
    }
    struct work work;
    if (!direct_lend(context, call, input_bytes, call->output && !scatters ? call->bytes : 0) ||
        !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return otherwise(context, call);
    if (!prepare(context, call, input_bytes, &work))
        return false;

    /* In place, the output of a reduce_scatter is the block that rank 0 is reading, and libraries leave the other
     * blocks as they were. So the result waits aside, and moves there last. */
    bool moves = scatters && call->input == call->output && start;
    char *result = !call->output ? NULL : scatters ? call->output : call->output + start;
    if (moves && !(result = context_scratch(context, SCRATCH_MESSAGES, end - start)))
        return false;
    for (size_t at = start; at < end; at += work.piece)
        if (!fold_piece(context, call, &work, at, least(end - at, work.piece), result ? result + (at - start) : NULL))
            return false;
    if (!direct_close(context))
        return false;
    if (moves)
        copy_bytes(call->output, result, end - start, false);
    return true;
}
