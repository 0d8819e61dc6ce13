#include "collectives/blocks.h"
#include "collectives/loans.h"

static bool by_segment(struct context *context, const struct call *call) {
    return blocks_exchange(context, call, call->bytes);
}

enum { SWAP_BYTES = 256 << 10 };

/* In place, two ranks swap their blocks for each other, and each does one half. */
static bool swap_blocks(struct context *context, const struct call *call, const struct borrowed *theirs) {
    size_t half = least(round_up(call->bytes / 2, 64), call->bytes), far = (size_t)context->me * call->bytes;
    size_t done = context->me < theirs->member ? 0 : half, end = context->me < theirs->member ? half : call->bytes;
    size_t piece = theirs->local ? 8 << 10 : SWAP_BYTES;
    char *near = call->output + (size_t)theirs->member * call->bytes;
    char *aside = context_scratch(context, SCRATCH_DATA, SWAP_BYTES);
    for (size_t part; aside && done < end; done += part) {
        part = least(end - done, piece);
        if (!remote_read(context, theirs, far + done, aside, part, false) ||
            !remote_write(context, theirs, far + done, near + done, part, false))
            return false;
        copy_bytes(near + done, aside, part, false);
    }
    return aside;
}

static bool by_loans(struct context *context, const struct call *call) {
    size_t whole = call->bytes * (size_t)context->size, own = (size_t)context->me * call->bytes;
    bool in_place = call->input == call->output, stream = context->copying.streams_output, reachable;
    if (!direct_lend(context, call, whole, in_place ? whole : 0) || !direct_await(context, &reachable))
        return false;
    for (int k = 0; reachable && k < context->member_count; k++)
        reachable = (direct_loans(context, k).output.bytes != 0) == in_place;
    if (!reachable)
        return by_segment(context, call);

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

static bool by_library(struct context *context, const struct call *call) {
    size_t size = (size_t)context->size, piece = MPI_PIECE / 16 / size;
    const void *input = library_input(call->input, call->output);
    mpi_handle byte = mpi.is.byte;
    if (call->bytes <= MPI_PIECE)
        return LIBRARY_CALL(context, ALLTOALL, input, (int)call->bytes, byte, call->output, (int)call->bytes, byte);
    char *out = context_scratch(context, SCRATCH_MESSAGES, 2 * size * piece);
    for (size_t done = 0; out && done < call->bytes; done += piece) {
        size_t part = least(piece, call->bytes - done);
        char *in = out + size * piece;
        for (size_t k = 0; k < size; k++)
            copy_bytes(out + k * part, call->input + k * call->bytes + done, part, false);
        if (!LIBRARY_CALL(context, ALLTOALL, out, (int)part, byte, in, (int)part, byte))
            return false;
        for (size_t k = 0; k < size; k++)
            copy_bytes(call->output + k * call->bytes + done, in + k * part, part, false);
    }
    return out;
}

const struct forms alltoall_forms = {by_segment, by_loans, by_library};
