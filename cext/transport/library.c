#include "transport/library.h"

#include <limits.h>

#include "base/reduce.h"
#include "core/wait.h"
#include "os/fiber.h"

bool library_succeeded(struct context *context, int code) {
    return !code || context_fail(context, FAULT_LIBRARY, -1, code);
}

/* The library may call the program's ops from any function that makes progress, so it never runs on a fiber. */
struct errand {
    mpi_function *function;
    uintptr_t words[MOST_WORDS];
    int code;
};

static void run_errand(void *argument) {
    struct errand *errand = argument;
    errand->code = mpi_call(errand->function, errand->words);
}

static bool run(struct context *context, struct errand *errand) {
    fiber_call_outside(context->fiber, run_errand, errand);
    return library_succeeded(context, errand->code);
}

static bool await(struct context *context) {
    mpi_status status;
    int done = 0;
    struct errand test = {(mpi_function *)(void (*)(void))mpi.Test,
                          {(uintptr_t)&context->library_request, (uintptr_t)&done, (uintptr_t)&status},
                          0};
    for (struct waiter waiter = {.polls_mpi = true}; run(context, &test) && !done;)
        if (!wait_turn(context, &waiter, -1))
            return false;
    return !test.code;
}

bool library_call(struct context *context, int collective, const uintptr_t *arguments, int count) {
    const struct status *status = &context->status;
    bool nonblocking = context->nonblocking || status->mixes_forms;
    struct errand errand = {.function = mpi.collectives[collective][nonblocking]};
    for (int k = 0; k < count; k++)
        errand.words[k] = arguments[k];
    errand.words[count] = nonblocking && status->own_comm ? status->own_comm : status->comm;
    errand.words[count + 1] = (uintptr_t)&context->library_request;
    context->library_request = 0;
    return run(context, &errand) && (!nonblocking || await(context));
}

/* Open MPI's `han` puts the blocks of a gather or scatter in the wrong order unless each node's ranks are adjacent. */
bool library_suits(const struct context *context, const struct call *call) {
    const struct row *row = row_of(call);
    size_t blocks = row->input == SHAPE_BLOCKS || row->output == SHAPE_BLOCKS ? (size_t)context->size : 1;
    if (call->collective == ALLTOALL)
        blocks = 1;
    return call->bytes * blocks <= MPI_PIECE &&
           !(context->dealt && (call->collective == GATHER || call->collective == SCATTER));
}

uintptr_t library_byte_types(struct context *context) {
    char *types = context_scratch(context, SCRATCH_OPERANDS, (size_t)context->size * sizeof(mpi_handle));
    for (int k = 0; types && k < context->size; k++)
        mpi_write_handle(types + k * mpi.is.handle_bytes, mpi.is.byte);
    return (uintptr_t)types;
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
        if (!LIBRARY_CALL(context, BCAST, start + done, (int)least(bytes - done, MPI_PIECE), mpi.is.byte, root))
            return false;
    return true;
}

static void describe(struct v_side *side, const struct region *blocks, int size, size_t limit) {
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

/* The regions of one side, and their number. */
static int regions_of(const struct context *context, const struct call *call, bool sent,
                      const struct region **regions) {
    bool own = call->own && context->rank != call->root && sent == (call->collective == GATHERV);
    *regions = own ? call->own : sent ? call->sends : call->receives;
    return own ? 1 : *regions ? context->size : 0;
}

bool library_describe(struct context *context, const struct call *call, size_t limit, struct v_side *out,
                      struct v_side *in) {
    const struct region *sends, *receives;
    int size = context->size, sent = regions_of(context, call, true, &sends),
        received = regions_of(context, call, false, &receives);
    int *numbers = context_scratch(context, SCRATCH_REQUESTS, 4 * (size_t)size * sizeof(int));
    if (!numbers)
        return false;
    *out = (struct v_side){.counts = numbers, .offsets = numbers + size};
    *in = (struct v_side){.counts = numbers + 2 * size, .offsets = numbers + 3 * size};
    describe(out, sends, sent, limit);
    describe(in, receives, received, limit);
    char *packed = context_scratch(context, SCRATCH_MESSAGES, out->packed_bytes + in->packed_bytes);
    if (!packed)
        return false;
    if (in->packed_bytes)
        in->start = packed + out->packed_bytes;
    if (out->packed_bytes)
        out->start = packed;
    for (int k = 0; out->packed_bytes && k < sent; k++)
        if (out->counts[k])
            region_pack(packed + out->offsets[k], &sends[k]);
    for (int k = 0; in->packed_bytes && call->takes_less && k < received; k++)
        if (in->counts[k])
            region_pack(in->start + in->offsets[k], &receives[k]);
    return true;
}

void library_unpack(const struct context *context, const struct call *call, const struct v_side *in) {
    const struct region *receives;
    for (int k = 0, count = regions_of(context, call, false, &receives); in->packed_bytes && k < count; k++)
        if (in->counts[k])
            region_unpack(&receives[k], in->start + in->offsets[k]);
}
