#include "engine/dispatch.h"

#include "collectives/direct/direct.h"
#include "engine/executor.h"
#include "collectives/library.h"
#include "collectives/pairs.h"
#include "engine/rollcall.h"
#include "core/wait.h"

static bool shm_pairs(struct context *context, const struct call *call) { return pairs_exchange(context, call, false); }
static bool direct_pairs(struct context *context, const struct call *call) {
    return pairs_exchange(context, call, true);
}

static bool (*const flat[COLLECTIVES][2])(struct context *, const struct call *) = {
    [ALLTOALL] = {shm_alltoall, direct_alltoall},
    [ALLTOALLV] = {shm_pairs, direct_pairs},
    [ALLTOALLW] = {shm_pairs, direct_pairs},
    [ALLGATHER] = {shm_allgather, direct_allgather},
    [ALLGATHERV] = {shm_allgather, direct_allgather},
    [ALLREDUCE] = {shm_reduce, direct_reduce},
    [REDUCE_SCATTER_BLOCK] = {shm_reduce_scatter_block, direct_reduce},
    [REDUCE] = {shm_reduce, direct_reduce},
    [BCAST] = {shm_bcast, direct_bcast},
    [BARRIER] = {shm_barrier, shm_barrier},
};

static uint32_t mix(uint32_t sum, uint64_t value) {
    return (uint32_t)((value * 0xc2b2ae3d27d4eb4fu + sum + 1) * 0x9e3779b97f4a7c15u >> 32);
}

static bool spans_nodes(const struct context *context) { return context->member_count < context->size; }

static inline bool open_call(struct context *context, const struct call *call, struct choice *choice) {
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
                                    0};
    /* With no root, the field is free to stand for all the counts. */
    for (int k = 0; call->collective == ALLGATHERV && call->receives && k < context->size; k++)
        signature->root = (int32_t)mix((uint32_t)signature->root, call->receives[k].bytes);
    context->status.calls++;
    context->first_step = context->step + 1;
    context->transport = BY_SEGMENT;
    if (!spans_nodes(context) || !(context->status.check || choice->compare_once))
        return true;
    choice->compare_once = false;
    return rollcall_compare(context, call);
}

static bool before_library(struct context *context, const struct call *call) {
    context->transport = BY_MPI;
    if (context->areas &&
        !((call->sends ? pairs_compare(context, call) : step_barrier(context)) && step_commit(context)))
        return false;
    return !spans_nodes(context) || !context->status.timeout || context->status.check || rollcall_arrive(context, call);
}

static void run_alone(struct context *context, const struct call *call) {
    size_t bytes;
    char *output = gathered_block(call, 0, &bytes);
    context->transport = BY_LOCAL;
    if (call->sends)
        region_copy(call->receives, call->sends, false);
    else if (output != call->input)
        copy_bytes(output, call->input, bytes, false);
}

bool dispatch_announce(struct context *context, const struct call *call, struct choice *choice) {
    if (context->size == 1) {
        context->transport = BY_MPI;
        return true;
    }
    return open_call(context, call, choice) && before_library(context, call);
}

bool dispatch(struct context *context, const struct call *call, struct choice *choice) {
    if (context->size == 1) {
        run_alone(context, call);
        return true;
    }
    if (!open_call(context, call, choice))
        return false;
    if (call->bytes == 0 && call->collective != BARRIER && !is_pairwise(call->collective))
        return !context->areas || step_barrier(context);
    if (choice->method == METHOD_SHM)
        return flat[call->collective][false](context, call);
    context->avoids_cma = choice->avoids_cma;
    if (choice->method == METHOD_DIRECT)
        return flat[call->collective][true](context, call) &&
               (context->transport == BY_SEGMENT || remote_loans_held(context));
    wait_suspend(context);
    if (choice->method == METHOD_SCHEDULE)
        return executor_run(context, call, &choice->program);
    return before_library(context, call) && library_run(context, call);
}
