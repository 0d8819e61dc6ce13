#include "core/wait.h"

#include <sched.h>
#include <string.h>

#include "base/hot.h"
#include "os/fiber.h"
#include "os/mpi_abi.h"
#include "os/process.h"

struct hooks hooks;

enum { SPINS_UNTIMED = 24 };

/* Nanoseconds since the start of the wait. */
enum {
    SPIN_UNTIL = 20000,
    YIELD_UNTIL = 20000000,
    SHORT_NAPS_UNTIL = 1000000000,
    SHORT_NAP = 20000,
    LONG_NAP = 250000,
};

int context_lost_rank(struct context *context) {
    int lost = -1;
    pthread_mutex_lock(&context_closing);
    for (int k = 0; context->areas && k < context->member_count; k++) {
        const struct area *area = context->areas[k];
        bool gone = k != context->me && context->status.rules.watches_processes &&
                    process_is_gone(context->members[k].peer->process->pid);
        if (k != context->me && (atomic_load(&area->failed) || (gone && !atomic_load(&area->left))))
            lost = context->members[k].rank;
    }
    pthread_mutex_unlock(&context_closing);
    return lost;
}

/* Finds a mismatch with a member that this rank isn't waiting for. Until this rank posts again, nobody can reuse the
 * slot of its current step. */
static bool calls_agree(struct context *context) {
    uint64_t step = context->step;
    if (!reached(step, context->first_step) || !area_posted(context->mine, step))
        return true;
    for (int k = 0; k < context->member_count; k++) {
        const struct signature *theirs = &context->areas[k]->slots[step % SLOTS].signature;
        if (area_posted(context->areas[k], step) && memcmp(theirs, &context->status.call, sizeof *theirs) != 0)
            return context_fail_mismatch(context, context->members[k].rank, theirs);
    }
    return true;
}

/* Those who waited beside a member that timed out were held up by the same ranks, and time out with it. */
static bool none_failed(struct context *context, int awaited, bool waited_too) {
    for (int k = 0; k < context->member_count; k++) {
        if (!atomic_load_explicit(&context->areas[k]->failed, memory_order_acquire))
            continue;
        if (waited_too && context->areas[k]->failure.fault == FAULT_TIMEOUT)
            return context_fail(context, FAULT_TIMEOUT, awaited, 0);
        return context_fail_after(context, k);
    }
    return true;
}

static bool none_gone(struct context *context, struct waiter *waiter, int awaited) {
    int suspect = 0, fault = FAULT_NONE;
    for (int k = 0; k < context->member_count; k++) {
        const struct area *area = context->areas[k];
        int rank = context->members[k].rank;
        bool left = atomic_load_explicit(&area->left, memory_order_acquire);
        bool absent = k != context->me && !area_posted(area, context->first_step);
        if (left && absent)
            return context_fail(context, FAULT_LEFT, rank, 0);
        /* What the library carries may arrive after its sender has gone. */
        if (suspect || !(absent || (rank == awaited && !waiter->polls_mpi)))
            continue;
        if (left ||
            (context->status.rules.watches_processes && process_is_gone(context->members[k].peer->process->pid))) {
            suspect = rank + 1;
            fault = left ? FAULT_LEFT : FAULT_DIED;
        }
    }
    /* A peer may do its part and end between two turns, so only the second look counts. */
    if (suspect && suspect == waiter->suspect)
        return context_fail(context, fault, suspect - 1, 0);
    waiter->suspect = suspect;
    return true;
}

/* A wait fails only after this, and after one more test of its condition. */
static void waver(struct context *context, const struct waiter *waiter) {
    /* Once this rank has committed to a step, a slower member must not wait for it there again. */
    if (context->mine && !waiter->patient && context->committed != context->step + 1) {
        atomic_store_explicit(&context->mine->wavering, context->step, memory_order_relaxed);
        atomic_thread_fence(memory_order_seq_cst);
    }
}

static bool look_around(struct context *context, struct waiter *waiter, int rank, double seconds) {
    struct status *status = &context->status;
    bool overdue = status->rules.timeout && seconds >= status->rules.timeout;
    status->awaited = rank;
    if (context->areas && !(calls_agree(context) && none_failed(context, rank, overdue || waiter->looks > 2) &&
                            none_gone(context, waiter, rank)))
        return false;
    if (waiter->patient)
        return true;
    if (overdue)
        return context_fail(context, FAULT_TIMEOUT, rank, 0);
    bool warn = !status->rules.timeout && status->rules.warn_after && seconds >= status->rules.warn_after &&
                context->warned_call != status->calls + 1;
    if (warn)
        context->warned_call = status->calls + 1;
    if (context->fiber) {
        if (warn)
            context->overdue = true;
        return true;
    }
    return !hooks.attend || hooks.attend(context, warn) || context_fail(context, FAULT_INTERRUPTED, rank, 0);
}

HOT bool wait_spins(struct waiter *waiter, bool crowded) {
    if (crowded || waiter->turns >= SPINS_UNTIMED)
        return false;
    waiter->turns++;
    relax();
    return true;
}

HOT void wait_pause(const struct waiter *waiter, bool crowded, uint64_t waited) {
    /* The awaited rank may be blocked in a message from or to this one. */
    if (!waiter->polls_mpi && (!crowded || waited >= SPIN_UNTIL))
        mpi_progress();
    if (!crowded && waited < SPIN_UNTIL)
        return;
    if (hooks.idle)
        hooks.idle();
    if (waited < YIELD_UNTIL || (waiter->polls_mpi && waited < SHORT_NAPS_UNTIL))
        sched_yield();
    else
        nap(waited < SHORT_NAPS_UNTIL ? SHORT_NAP : LONG_NAP);
}

/* The caller tests its condition between the first look and the second. */
static bool watch(struct context *context, struct waiter *waiter, int rank, uint64_t *waited) {
    uint64_t now = now_ns();
    if (!waiter->started)
        waiter->started = waiter->last = waiter->looked = now;
    *waited = now - waiter->started;
    context->status.waited_ns[rank < 0 ? context->size : rank] += now - waiter->last;
    waiter->last = now;
    if (now - waiter->looked < LOOK_EVERY)
        return true;
    waiter->looked = now;
    if (++waiter->looks > 1)
        return look_around(context, waiter, rank, (double)*waited * 1e-9);
    waver(context, waiter);
    return true;
}

HOT bool wait_turn(struct context *context, struct waiter *waiter, int rank) {
    uint64_t waited;
    if (context->fiber) {
        context->status.awaited = rank;
        context->moved = waiter->turns == 0;
        if (waiter->turns < SPINS_UNTIMED / 2)
            waiter->turns++;
        else if (!watch(context, waiter, rank, &waited))
            return false;
        fiber_yield(context->fiber);
        return true;
    }
    if (wait_spins(waiter, context->status.rules.crowded))
        return true;
    wait_suspend(context);
    if (!watch(context, waiter, rank, &waited))
        return false;
    wait_pause(waiter, context->status.rules.crowded, waited);
    return true;
}
