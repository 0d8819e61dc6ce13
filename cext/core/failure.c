/* How a context breaks. core/context.h declares these. */
#include <string.h>

#include "core/context.h"

_Atomic bool context_left_messages;

bool context_fail_with(struct context *context, const struct failure *failure) {
    if (context->status.failure.fault)
        return false;
    context->status.failure = *failure;
    if (context->addresses)
        context_left_messages = true;
    if (!failure->call)
        context->status.failure.call = context->status.calls;
    if (context->mine) {
        context->mine->failure = context->status.failure;
        atomic_store_explicit(&context->mine->failed, 1, memory_order_release);
        atomic_thread_fence(memory_order_seq_cst); /* before the caller changes a buffer that it has lent */
    }
    return false;
}

bool context_fail(struct context *context, int fault, int rank, int code) {
    struct failure failure = {
        .fault = fault, .code = code, .ranks = {context->rank, rank}, .calls = {context->status.call}};
    return context_fail_with(context, &failure);
}

/* Ranks that don't wait for each other in a call find its mismatch later, when the slots may still show it. */
static void find_first_mismatch(const struct context *context, const struct area *area, struct failure *failure) {
    for (uint64_t step = context->step - SLOTS + 1; step != context->step; step++) {
        const struct slot *ours = &context->mine->slots[step % SLOTS], *theirs = &area->slots[step % SLOTS];
        if (atomic_load(&ours->step) != step || atomic_load(&theirs->step) != step)
            continue;
        struct signature calls[2] = {ours->signature, theirs->signature};
        if (calls[0].history == calls[1].history && memcmp(&calls[0], &calls[1], sizeof *calls) != 0) {
            memcpy(failure->calls, calls, sizeof calls);
            failure->code = calls[0].history != context->status.call.history;
            return;
        }
    }
}

bool context_fail_mismatch(struct context *context, int rank, const struct signature *theirs) {
    struct failure failure = {
        .fault = FAULT_MISMATCH, .ranks = {context->rank, rank}, .calls = {context->status.call, *theirs}};
    if (theirs->history != context->status.call.history)
        find_first_mismatch(context, context->areas[context->member_of[rank]], &failure);
    return context_fail_with(context, &failure);
}

bool context_fail_pair(struct context *context, int sender, size_t sent, int receiver, size_t expected) {
    struct failure failure = {
        .fault = FAULT_PAIR, .ranks = {sender, receiver}, .calls = {context->status.call, context->status.call}};
    failure.calls[0].bytes = sent;
    failure.calls[1].bytes = expected;
    return context_fail_with(context, &failure);
}

/* A member's account of a mismatch, or of a lost rank, holds for everybody. */
bool context_fail_after(struct context *context, int member) {
    struct failure failure = context->areas[member]->failure;
    if (failure.fault >= FAULT_MISMATCH && failure.fault <= FAULT_GAVE_UP) {
        failure.call = failure.fault <= FAULT_PAIR ? failure.call : 0;
        return context_fail_with(context, &failure);
    }
    return context_fail(context, FAULT_GAVE_UP, context->members[member].rank, failure.fault);
}

void context_give_up(struct context *context) { context_fail(context, FAULT_INTERRUPTED, -1, 0); }
