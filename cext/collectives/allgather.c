/* allgather and allgatherv. */
#include "collectives/blocks.h"
#include "collectives/loans.h"

/* Where the block of `rank` goes, and its size. */
static char *gathered_block(const struct call *call, int rank, size_t *bytes) {
    *bytes = call->receives ? call->receives[rank].bytes : call->bytes;
    return call->receives ? call->receives[rank].start : call->output + (size_t)rank * call->bytes;
}

static bool by_segment(struct context *context, const struct call *call) {
    if (context->member_count == 2 && !call->receives)
        return blocks_exchange(context, call, 0);
    size_t longest = call->receives ? 0 : call->bytes, own_bytes, bytes;
    for (int k = 0; call->receives && k < context->size; k++)
        longest = most(longest, call->receives[k].bytes);
    char *own = gathered_block(call, context->me, &own_bytes);
    bool stream = context->copying.streams_output;

    for (size_t done = 0; done < longest; done += OUTBOX_BYTES) {
        size_t part = part_of(own_bytes, done, OUTBOX_BYTES);
        char *room = step_begin(context, part_of(longest, done, OUTBOX_BYTES), part);
        if (!room)
            return false;
        if (part)
            step_hand_over(context, room, call->input + done, part);
        step_post(context);
        if (part && own != call->input)
            copy_bytes(own + done, call->input + done, part, stream);
        for (int k = 1; k < context->member_count; k++) {
            int peer = step_ahead(context, k);
            char *block = gathered_block(call, peer, &bytes);
            if (!step_await(context, peer))
                return false;
            if (bytes > done)
                copy_bytes(block + done, step_data(context, peer), part_of(bytes, done, OUTBOX_BYTES), stream);
        }
        step_complete(context);
    }
    return true;
}

static bool by_loans(struct context *context, const struct call *call) {
    size_t own_bytes, bytes;
    char *own = gathered_block(call, context->me, &own_bytes);
    bool stream = context->copying.streams_output, reachable;
    if (!direct_lend(context, call, own_bytes, 0) || !direct_await(context, &reachable))
        return false;
    if (!reachable)
        return by_segment(context, call);

    for (int k = 1; k < context->member_count; k++) {
        int peer = step_ahead(context, k);
        char *block = gathered_block(call, peer, &bytes);
        struct borrowed theirs;
        if (!remote_borrow(context, peer, direct_loans(context, peer).input, bytes, &theirs) ||
            !remote_read(context, &theirs, 0, block, bytes, stream))
            return false;
    }
    if (!step_signal(context))
        return false;
    if (own != call->input)
        copy_bytes(own, call->input, own_bytes, stream);
    return step_await_all(context);
}

static bool by_library(struct context *context, const struct call *call) {
    size_t bytes;
    char *own = gathered_block(call, context->rank, &bytes);
    mpi_handle byte = mpi.is.byte;
    struct v_side out, in;
    if (call->bytes * (call->receives ? 1 : (size_t)context->size) > MPI_PIECE) {
        if (own != call->input)
            copy_bytes(own, call->input, bytes, false);
        for (int root = 0; root < context->size; root++) {
            char *block = gathered_block(call, root, &bytes);
            if (!library_bcast(context, block, bytes, root))
                return false;
        }
        return true;
    }
    if (!call->receives)
        return LIBRARY_CALL(context, ALLGATHER, library_input(call->input, own), (int)bytes, byte, call->output,
                            (int)bytes, byte);
    if (!library_describe(context, call, MPI_PIECE, &out, &in))
        return false;
    if (in.start + in.offsets[context->rank] != call->input)
        copy_bytes(in.start + in.offsets[context->rank], call->input, bytes, false);
    if (!LIBRARY_CALL(context, ALLGATHERV, (void *)mpi.is.in_place, 0, byte, in.start, in.counts, in.offsets, byte))
        return false;
    library_unpack(context, call, &in);
    return true;
}

const struct forms allgather_forms = {by_segment, by_loans, by_library};
const struct forms allgatherv_forms = {by_segment, by_loans, by_library};
