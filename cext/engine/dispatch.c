#include "engine/dispatch.h"

#include "base/hash.h"
#include "base/hot.h"
#include "cluster/node_aware.h"
#include "collectives/linear.h"
#include "collectives/neighbors.h"
#include "collectives/pairs.h"
#include "core/wait.h"
#include "engine/executor.h"
#include "engine/compare.h"
#include "engine/trials.h"

#define ENTRY(number, name, ...) [number] = &name##_forms,
static const struct forms *const forms[COLLECTIVES] = {EACH_AMONG_ALL(ENTRY)};

static form *const node_aware[COLLECTIVES] = {
    [ALLGATHER] = node_aware_allgather,
    [ALLGATHERV] = node_aware_allgather,
    [ALLREDUCE] = node_aware_allreduce,
    [ALLTOALL] = node_aware_alltoall,
    [BARRIER] = node_aware_barrier,
    [BCAST] = node_aware_bcast,
    [GATHER] = node_aware_gather,
    [REDUCE] = node_aware_reduce,
    [REDUCE_SCATTER] = node_aware_reduce_scatter,
    [REDUCE_SCATTER_BLOCK] = node_aware_reduce_scatter,
    [SCATTER] = node_aware_scatter,
};

static uint32_t mix(uint32_t sum, uint64_t value) { return (uint32_t)(hash_add(sum, value) >> 32); }

static bool is_first_use(struct context *context, const struct choice *choice) {
    uint32_t *compared = &context->compared[choice->fingerprint % COMPARED], before = *compared;
    return choice->compare_once && (*compared = choice->fingerprint) != before;
}

static inline void sign(struct context *context, const struct call *call, const struct choice *choice) {
    struct signature *signature = &context->status.call;
    uint64_t previous = (uint64_t)signature->collective << 56 ^ (uint64_t)signature->element << 48 ^
                        (uint64_t)signature->op << 40 ^ (uint64_t)(uint32_t)signature->root << 24 ^ signature->bytes;
    *signature = (struct signature){call->bytes,
                                    choice->fingerprint,
                                    mix(signature->history, previous),
                                    call->root,
                                    (uint8_t)call->collective,
                                    (uint8_t)call->element,
                                    (uint8_t)call->op,
                                    call->objects};
    context->status.calls++;
    context->first_step = context->step + 1;
    context->transport = BY_SEGMENT;
    context->copying = (struct copying){.avoids_cma = choice->avoids_cma};
}

bool dispatch_open(struct context *context, const struct call *call, const struct choice *choice) {
    struct signature *signature = &context->status.call;
    sign(context, call, choice);
    /* Where all ranks know all counts there is no root, and the field stands for them. */
    const struct region *counted = row_of(call)->size == SIZE_NONE ? NULL : call->sends ? call->sends : call->receives;
    for (int k = 0; counted && k < context->size; k++)
        signature->root = (int32_t)mix((uint32_t)signature->root, counted[k].bytes);
    return !context_spans_nodes(context) || !(is_first_use(context, choice) || context->status.settings.check) ||
           compare_across_nodes(context, call);
}

/* Nothing interrupts the library's call, so that is where a mismatch or a lost rank would hang. Across nodes a meeting
 * costs too much to be the default. */
static bool before_library(struct context *context, const struct call *call, bool meets) {
    const struct settings *settings = &context->status.settings;
    bool spans = context_spans_nodes(context);
    context->transport = BY_MPI;
    if ((spans || !meets) && !settings->timeout && !settings->check)
        return !context->areas || step_signal(context);
    if (context->areas && !((row_is_pairwise(row_of(call)) ? pairs_compare(context, call) : step_barrier(context)) &&
                            step_commit(context)))
        return false;
    return !spans || settings->check || compare_arrivals(context, call);
}

bool dispatch_announce(struct context *context, const struct call *call, const struct choice *choice, bool meets) {
    context->transport = BY_MPI;
    return context->size == 1 || (dispatch_open(context, call, choice) && before_library(context, call, meets));
}

/* For an algorithm that only adds where the op is AVG. */
static bool run_and_divide(struct context *context, const struct call *call, form *algorithm) {
    struct region output = call_received(call, context->rank, 0);
    if (!algorithm(context, call))
        return false;
    if (call->op == OP_AVG && output.bytes)
        reduce_divide(output.start, output.bytes / element_bytes[call->element], call->element,
                      call_source_count(call, context->rank, context->size));
    return true;
}

static size_t input_bytes(const struct context *context, const struct call *call) {
    return call->bytes * (row_of(call)->input == SHAPE_BLOCKS ? (size_t)context->size : 1);
}

/* And that knows no half types. */
static bool run_widened(struct context *context, const struct call *call, form *algorithm) {
    if (!row_of(call)->reduces || !element_is_half(call->element))
        return run_and_divide(context, call, algorithm);
    size_t count = input_bytes(context, call) / 2, size = (size_t)context->size;
    struct region *sends = context_scratch(context, SCRATCH_OPERANDS, size * sizeof *sends + 4 * count);
    if (!sends)
        return false;
    char *floats = (char *)(sends + size);
    struct call wide = {call->collective,
                        TYPE_FLOAT32,
                        call->op,
                        call->root,
                        2 * call->bytes,
                        .input = floats,
                        .output = call->output ? floats : NULL,
                        .sends = call->sends ? sends : NULL};
    for (size_t k = 0, at = 0; call->sends && k < size; at += sends[k++].bytes)
        region_set(&sends[k], floats + at, 2 * call->sends[k].bytes);
    reduce_widen(floats, call->input, count, call->element);
    if (!run_and_divide(context, &wide, algorithm))
        return false;
    reduce_narrow(call->output, floats, call_received(call, context->rank, 0).bytes / 2, call->element);
    return true;
}

static bool is_empty(const struct call *call) { return call->bytes == 0 && row_of(call)->size != SIZE_NONE; }

bool dispatch_to_library(struct context *context, const struct call *call, const struct choice *choice) {
    context->transport = BY_MPI;
    context->own_kernels = choice->own_kernels;
    return is_empty(call) || run_widened(context, call, forms[call->collective]->library);
}

/* Only for the comparison, with those from whom this rank would hear. */
static bool run_empty(struct context *context, const struct call *call) {
    if (context->areas && !step_signal(context))
        return false;
    for (int k = 1; k < context->member_count; k++) {
        int member = step_ahead(context, k);
        if (call_flows(call, context->members[member].rank, context->rank) && !step_await(context, member))
            return false;
    }
    return true;
}

static bool run_linear(struct context *context, const struct call *call) {
    struct call exact = *call; /* a receiver waits for all that it has room for */
    exact.takes_less = false;
    if (context->areas && !(row_is_pairwise(row_of(call)) ? pairs_compare(context, &exact) : step_signal(context)))
        return false;
    return linear_run(context, call);
}

/* What this rank sends or receives, whichever is more; the same on all ranks if the row has a size. */
static size_t bytes_moved(const struct context *context, const struct call *call) {
    const struct row *row = row_of(call);
    size_t sent = 0, received = 0;
    if (row->size != SIZE_NONE)
        return call->bytes * (row->input == SHAPE_BLOCKS || row->output == SHAPE_BLOCKS ? (size_t)context->size : 1);
    for (int k = 0; call->sends && k < context->size; k++)
        sent += call->sends[k].bytes;
    for (int k = 0; call->receives && k < context->size; k++)
        received += call->receives[k].bytes;
    return most(most(sent, received), call->own ? call->own->bytes : 0);
}

static bool run_direct(struct context *context, const struct call *call) {
    bool done = forms[call->collective]->direct(context, call);
    remote_end_call(context);
    return done && (context->transport == BY_SEGMENT || remote_loans_held(context));
}

static bool run_on_node(struct context *context, const struct call *call, const struct choice *choice) {
    size_t bytes = bytes_moved(context, call);
    bool timed = bytes >= TRIALS_FROM && trials_begin(context, call, choice, bytes);
    bool done =
        choice->method == METHOD_DIRECT ? run_direct(context, call) : forms[call->collective]->shm(context, call);
    if (timed)
        trials_end(context);
    return done;
}

static bool run(struct context *context, const struct call *call, const struct choice *choice) {
    if (is_empty(call))
        return run_empty(context, call);
    if (choice->method == METHOD_NODE_AWARE && context->nodes)
        return run_widened(context, call, node_aware[call->collective]);
    if (choice->method == METHOD_SHM || choice->method == METHOD_DIRECT || choice->method == METHOD_NODE_AWARE)
        return run_on_node(context, call, choice);
    if (choice->method == METHOD_SCHEDULE)
        return executor_run(context, call, &choice->program);
    if (choice->method == METHOD_LINEAR)
        return run_linear(context, call);
    return before_library(context, call, true) && dispatch_to_library(context, call, choice);
}

__attribute__((noinline)) static bool dispatch_any(struct context *context, const struct call *call,
                                                   const struct choice *choice) {
    if (choice->method == METHOD_NEIGHBORS)
        return dispatch_open(context, call, choice) && neighbors_exchange(context, call);
    if (context->size == 1) {
        context->transport = BY_LOCAL;
        linear_keep_own(context, call);
        return true;
    }
    if (!dispatch_open(context, call, choice) || !run(context, call, choice))
        return false;
    copy_fence();
    return true;
}

/* Such a call has nothing to learn, and doesn't stream. */
static bool is_short(const struct context *context, const struct call *call) {
    return call->collective == BARRIER || (call->bytes && call->bytes * (size_t)context->size <= FAR_BYTES &&
                                           row_of(call)->size != SIZE_NONE && !call->sends && !call->receives);
}

HOT bool dispatch(struct context *context, const struct call *call, const struct choice *choice) {
    if (choice->method != METHOD_SHM || context->size == 1 || !is_short(context, call))
        return dispatch_any(context, call, choice);
    sign(context, call, choice);
    return forms[call->collective]->shm(context, call);
}
