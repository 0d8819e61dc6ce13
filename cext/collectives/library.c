#include "collectives/library.h"

#include <limits.h>

#include "base/copy.h"
#include "os/mpi_abi.h"
#include "collectives/pairs.h"
#include "base/reduce.h"

static bool succeeded(struct context *context, int code) {
    return !code || context_fail(context, FAULT_LIBRARY, -1, code);
}

static const void *input_or_in_place(const void *input, const void *in_place_at) {
    return input == in_place_at ? (const void *)mpi.is.in_place : input;
}

static bool bcast(struct context *context, char *start, size_t bytes, int root) {
    for (size_t done = 0; done < bytes; done += MPI_PIECE)
        if (!succeeded(context, mpi.Bcast(start + done, (int)least(bytes - done, MPI_PIECE), mpi.is.byte, root,
                                          context->status.comm)))
            return false;
    return true;
}

/* To `root`, or to all if that is -1. */
static bool reduce(struct context *context, const struct call *call, const char *input, char *output, int root) {
    mpi_handle type = mpi.is.types[call->element], op = mpi.is.ops[call->op == OP_AVG ? OP_SUM : call->op];
    for (size_t done = 0; done < call->bytes; done += MPI_PIECE) {
        int count = (int)(least(call->bytes - done, MPI_PIECE) / element_bytes[call->element]);
        char *to = output ? output + done : NULL;
        const void *from = input_or_in_place(input + done, to);
        if (!succeeded(context, root < 0 ? mpi.Allreduce(from, to, count, type, op, context->status.comm)
                                         : mpi.Reduce(from, to, count, type, op, root, context->status.comm)))
            return false;
    }
    return true;
}

static bool reduce_scatter_block(struct context *context, const struct call *call) {
    if (call->bytes * (size_t)context->size <= MPI_PIECE) {
        mpi_handle type = mpi.is.types[call->element], op = mpi.is.ops[call->op == OP_AVG ? OP_SUM : call->op];
        int count = (int)(call->bytes / element_bytes[call->element]);
        return succeeded(context, mpi.Reduce_scatter_block(input_or_in_place(call->input, call->output), call->output,
                                                           count, type, op, context->status.comm));
    }
    /* In place, the output is block 0, which is spent after the first turn. */
    for (int root = 0; root < context->size; root++)
        if (!reduce(context, call, call->input + (size_t)root * call->bytes,
                    root == context->rank ? call->output : NULL, root))
            return false;
    return true;
}

/* One side of a v call, of the blocks with at most `limit` bytes. */
struct side {
    char *start;
    int *counts, *offsets;
    size_t packed_bytes; /* if the blocks can't be described where they lie */
};

static void describe(struct side *side, const struct region *blocks, int size, size_t limit) {
    uintptr_t low = UINTPTR_MAX, high = 0;
    size_t total = 0;
    bool strided = false;
    for (int k = 0; k < size; k++) {
        if (!(side->counts[k] = blocks[k].bytes <= limit ? (int)blocks[k].bytes : 0))
            continue;
        low = least(low, (uintptr_t)blocks[k].start);
        high = most(high, (uintptr_t)blocks[k].start + blocks[k].bytes);
        strided |= blocks[k].layout.depth != 0;
    }
    bool packs = !high || strided || high - low > INT_MAX;
    for (int k = 0; k < size; k++) {
        side->offsets[k] = packs ? (int)total : side->counts[k] ? (int)((uintptr_t)blocks[k].start - low) : 0;
        total += (size_t)side->counts[k];
    }
    side->start = (char *)low;
    side->packed_bytes = packs ? total + 1 : 0; /* libraries refuse equal or null buffers, even empty ones */
}

static bool prepare(struct context *context, const struct call *call, size_t limit, struct side *out, struct side *in) {
    size_t size = (size_t)context->size;
    int *numbers = context_scratch(context, SCRATCH_REQUESTS, 4 * size * sizeof(int));
    if (!numbers)
        return false;
    *out = (struct side){.counts = numbers, .offsets = numbers + size};
    *in = (struct side){.counts = numbers + 2 * size, .offsets = numbers + 3 * size};
    if (call->sends)
        describe(out, call->sends, context->size, limit);
    describe(in, call->receives, context->size, limit);
    char *packed = context_scratch(context, SCRATCH_MESSAGES, out->packed_bytes + in->packed_bytes);
    if (!packed)
        return false;
    if (in->packed_bytes)
        in->start = packed + out->packed_bytes;
    if (out->packed_bytes)
        out->start = packed;
    for (size_t k = 0; out->packed_bytes && k < size; k++)
        if (out->counts[k])
            region_pack(packed + out->offsets[k], &call->sends[k]);
    return true;
}

static void unpack(const struct context *context, const struct call *call, const struct side *in) {
    for (int k = 0; in->packed_bytes && k < context->size; k++)
        if (in->counts[k])
            region_unpack(&call->receives[k], in->start + in->offsets[k]);
}

/* No rank knows whether another's totals pass an int, but both ranks of a pair know whether its block is long. */
static bool alltoallv(struct context *context, const struct call *call) {
    size_t limit = INT_MAX / (size_t)context->size;
    struct side out, in;
    if (!prepare(context, call, limit, &out, &in) ||
        !succeeded(context, mpi.Alltoallv(out.start, out.counts, out.offsets, mpi.is.byte, in.start, in.counts,
                                          in.offsets, mpi.is.byte, context->status.comm)))
        return false;
    unpack(context, call, &in);
    if (call->sends[context->rank].bytes > limit)
        region_copy(&call->receives[context->rank], &call->sends[context->rank], false);
    return pairs_by_channels(context, call, limit);
}

static bool alltoall(struct context *context, const struct call *call) {
    size_t size = (size_t)context->size, piece = MPI_PIECE / 16 / size;
    const void *input = input_or_in_place(call->input, call->output);
    mpi_handle byte = mpi.is.byte, comm = context->status.comm;
    if (call->bytes <= MPI_PIECE)
        return succeeded(context,
                         mpi.Alltoall(input, (int)call->bytes, byte, call->output, (int)call->bytes, byte, comm));
    char *out = context_scratch(context, SCRATCH_MESSAGES, 2 * size * piece);
    for (size_t done = 0; out && done < call->bytes; done += piece) {
        size_t part = least(piece, call->bytes - done);
        char *in = out + size * piece;
        for (size_t k = 0; k < size; k++)
            copy_bytes(out + k * part, call->input + k * call->bytes + done, part, false);
        if (!succeeded(context, mpi.Alltoall(out, (int)part, byte, in, (int)part, byte, comm)))
            return false;
        for (size_t k = 0; k < size; k++)
            copy_bytes(call->output + k * call->bytes + done, in + k * part, part, false);
    }
    return out;
}

static bool allgather(struct context *context, const struct call *call) {
    size_t bytes;
    char *own = gathered_block(call, context->rank, &bytes);
    mpi_handle byte = mpi.is.byte, comm = context->status.comm;
    struct side out, in;
    if (call->bytes * (call->receives ? 1 : (size_t)context->size) > MPI_PIECE) {
        if (own != call->input)
            copy_bytes(own, call->input, bytes, false);
        for (int root = 0; root < context->size; root++) {
            char *block = gathered_block(call, root, &bytes);
            if (!bcast(context, block, bytes, root))
                return false;
        }
        return true;
    }
    if (!call->receives)
        return succeeded(context, mpi.Allgather(input_or_in_place(call->input, own), (int)bytes, byte, call->output,
                                                (int)bytes, byte, comm));
    if (!prepare(context, call, MPI_PIECE, &out, &in))
        return false;
    if (in.start + in.offsets[context->rank] != call->input)
        copy_bytes(in.start + in.offsets[context->rank], call->input, bytes, false);
    if (!succeeded(context,
                   mpi.Allgatherv((void *)mpi.is.in_place, 0, byte, in.start, in.counts, in.offsets, byte, comm)))
        return false;
    unpack(context, call, &in);
    return true;
}

static bool run(struct context *context, const struct call *call) {
    switch (call->collective) {
    case ALLTOALL:
        return alltoall(context, call);
    case ALLTOALLV:
    case ALLTOALLW:
        return alltoallv(context, call);
    case ALLGATHER:
    case ALLGATHERV:
        return allgather(context, call);
    case ALLREDUCE:
        return reduce(context, call, call->input, call->output, -1);
    case REDUCE_SCATTER_BLOCK:
        return reduce_scatter_block(context, call);
    case REDUCE:
        return reduce(context, call, call->input, call->output, call->root);
    case BCAST:
        return bcast(context, call->output, call->bytes, call->root);
    default:
        return succeeded(context, mpi.Barrier(context->status.comm));
    }
}

bool library_run(struct context *context, const struct call *call) {
    if (!run(context, call))
        return false;
    if (call->op == OP_AVG && call->output)
        reduce_divide(call->output, call->bytes / element_bytes[call->element], call->element, context->size);
    return true;
}
