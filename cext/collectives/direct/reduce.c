/* allreduce, reduce and reduce_scatter_block. Each member reads its slice of every input piece by piece, folds the
 * piece, and writes it to every output that wants it. Nobody else touches that slice, so in place is safe. */
#include "base/reduce.h"

#include "collectives/direct/direct.h"

/* A mapped piece stays in L1 between folding and writing. A piece that the kernel copies has to outweigh the call. */
enum { MAPPED_PIECE = 8 << 10, KERNEL_PIECE = 256 << 10, KERNEL_PIECES_TOGETHER = 4 << 20 };

struct peer {
    struct borrowed input, output;
    bool wants_result;
};

struct work {
    struct peer *peers;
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
        struct peer *peer = &work->peers[member];
        peer->wants_result = call->collective == ALLREDUCE || (call->collective == REDUCE && member == call->root);
        if (!remote_borrow(context, member, loans.input, input_bytes, &peer->input) ||
            !remote_borrow(context, member, loans.output, peer->wants_result ? call->bytes : 0, &peer->output))
            return false;
        mapped &= peer->input.local && (peer->output.local || !peer->wants_result);
    }
    work->piece = mapped ? MAPPED_PIECE : least(KERNEL_PIECE, KERNEL_PIECES_TOGETHER / members / 4096 * 4096);
    work->stream = copy_should_stream(call->bytes);
    return (work->spare = context_scratch(context, SCRATCH_DATA, members * work->piece));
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
    reduce_fold(folded, context->sources, context->member_count, bytes / element_bytes[call->element], call->element,
                call->op);
    if (result && result != folded)
        copy_bytes(result, folded, bytes, true);
    for (int k = 1; k < context->member_count; k++) {
        const struct peer *peer = &work->peers[step_ahead(context, k)];
        if (peer->wants_result && !remote_write(context, &peer->output, at, folded, bytes, around_cache))
            return false;
    }
    return true;
}

bool direct_reduce(struct context *context, const struct call *call) {
    bool scatters = call->collective == REDUCE_SCATTER_BLOCK, reachable;
    size_t input_bytes = call->bytes * (scatters ? (size_t)context->size : 1);
    size_t slice = scatters ? call->bytes : round_up(divide_up(call->bytes, (size_t)context->size), 64);
    size_t start = least((size_t)context->me * slice, input_bytes), end = least(start + slice, input_bytes);
    struct work work;
    if (!direct_lend(context, call, input_bytes, call->output && !scatters ? call->bytes : 0) ||
        !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return (scatters ? shm_reduce_scatter_block : shm_reduce)(context, call);
    if (!prepare(context, call, input_bytes, &work))
        return false;

    /* In place, the output of reduce_scatter_block is the block that rank 0 is reading, and libraries leave the other
     * blocks as they were. So the result waits aside, and moves there last. */
    bool moves = scatters && call->input == call->output && start;
    char *result = !call->output ? NULL : scatters ? call->output : call->output + start;
    if (moves && !(result = context_scratch(context, SCRATCH_MESSAGES, call->bytes)))
        return false;
    for (size_t at = start; at < end; at += work.piece)
        if (!fold_piece(context, call, &work, at, least(end - at, work.piece), result ? result + (at - start) : NULL))
            return false;
    if (!direct_close(context))
        return false;
    if (moves)
        copy_bytes(call->output, result, call->bytes, false);
    return true;
}
