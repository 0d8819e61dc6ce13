#include "transport/library.h"

#include <limits.h>

#include "base/reduce.h"
#include "core/wait.h"

bool library_succeeded(struct context *context, int code) {
    return !code || context_fail(context, FAULT_LIBRARY, -1, code);
}

bool library_await(struct context *context, int code) {
    struct waiter waiter = {.polls_mpi = true};
    mpi_status status;
    for (int done = 0; !code && !(code = mpi.Test(&context->library_request, &done, &status)) && !done;)
        if (!wait_turn(context, &waiter, -1))
            return false;
    return library_succeeded(context, code);
}

/* bool has the type of uint8, whose kernels give the same for 0 and 1. */
static void apply(int op, const void *left, void *right, const int *count, const void *type) {
    int element = TYPE_BOOL + 1;
    while (mpi.is.types[element] != mpi_read_handle(type))
        element++;
    reduce_pair(right, left, right, (size_t)*count, element, op);
}

#define EACH_OP(X) X(SUM) X(PROD) X(MIN) X(MAX) X(LAND) X(LOR) X(LXOR) X(BAND) X(BOR) X(BXOR)
#define APPLY(name)                                                                                                    \
    static void apply_##name(const void *left, void *right, const int *count, const void *type) {                      \
        apply(OP_##name, left, right, count, type);                                                                    \
    }
EACH_OP(APPLY)

mpi_handle library_op(const struct context *context, const struct call *call) {
#define ENTRY(name) [OP_##name] = apply_##name,
    static mpi_op_function *const functions[OP_AVG] = {EACH_OP(ENTRY)};
    static _Atomic mpi_handle made[OP_AVG];
    int op = call->op == OP_AVG ? OP_SUM : call->op;
    mpi_handle handle = context->own_kernels ? made[op] : mpi.is.ops[op];
    if (!handle && mpi.Op_create(functions[op], true, &handle) == 0)
        made[op] = handle;
    return handle;
}

bool library_bcast(struct context *context, char *start, size_t bytes, int root) {
    for (size_t done = 0; done < bytes; done += MPI_PIECE)
        if (!LIBRARY_CALL(context, Bcast, Ibcast, start + done, (int)least(bytes - done, MPI_PIECE), mpi.is.byte, root))
            return false;
    return true;
}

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

bool library_describe(struct context *context, const struct call *call, size_t limit, struct side *out,
                      struct side *in) {
    size_t size = (size_t)context->size;
    int *numbers = context_scratch(context, SCRATCH_REQUESTS, 4 * size * sizeof(int));
    if (!numbers)
        return false;
    *out = (struct side){.counts = numbers, .offsets = numbers + size};
    *in = (struct side){.counts = numbers + 2 * size, .offsets = numbers + 3 * size};
    if (call->sends)
        describe(out, call->sends, context->size, limit);
    if (call->receives)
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
    for (size_t k = 0; in->packed_bytes && call->takes_less && k < size; k++)
        if (in->counts[k])
            region_pack(in->start + in->offsets[k], &call->receives[k]);
    return true;
}

void library_unpack(const struct context *context, const struct call *call, const struct side *in) {
    for (int k = 0; in->packed_bytes && k < context->size; k++)
        if (in->counts[k])
            region_unpack(&call->receives[k], in->start + in->offsets[k]);
}
