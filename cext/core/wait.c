#include "core/wait.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/hot.h"
#include "core/survey.h"
#include "core/words.h"
#include "os/fiber.h"
#include "os/process.h"

static void do_nothing(void) {}

static bool never(void) { return false; }

struct wait_hooks wait_hooks = {wait_print, do_nothing, do_nothing, never};

enum { SPINS_UNTIMED = 8 };

/* In ns. Driving the library takes as long as a short call, or far longer if it polls sockets and yields the core. So
 * the pause after it is a multiple of its time, within these bounds. */
enum { LEAST_PAUSE = 16000, MOST_PAUSE = 1000000, PAUSE_FACTOR = 32 };

/* Nanoseconds since the start of the wait. */
enum {
    SPIN_UNTIL = 20000,
    YIELD_UNTIL = 20000000,
    LOOK_EVERY = 20000000,
    SHORT_NAPS_UNTIL = 1000000000,
    SHORT_NAP = 20000,
    LONG_NAP = 250000,
};

bool wait_print(const char *warning) {
    if (warning)
        fprintf(stderr, "acoll: %s\n", warning);
    return true;
}

static _Atomic uint64_t moved_at, pause_ns;
static _Atomic bool is_behind;

HOT void wait_move_messages(void) {
    uint64_t before = rough_ns();
    bool skips = before - moved_at < pause_ns;
    if (skips != is_behind)
        is_behind = skips;
    if (skips)
        return;
    wait_hooks.unlock();
    mpi_progress();
    uint64_t after = rough_ns();
    atomic_store_explicit(&moved_at, after, memory_order_relaxed);
    atomic_store_explicit(&pause_ns, least(most((after - before) * PAUSE_FACTOR, LEAST_PAUSE), MOST_PAUSE),
                          memory_order_relaxed);
}

HOT void wait_catch_up(void) {
    if (is_behind && atomic_exchange(&is_behind, false))
        mpi_progress();
}

static bool attend(struct context *late) {
    struct error warning;
    if (late)
        words_for_delay(late, &warning);
    return wait_hooks.attend(late ? warning.text : NULL);
}

/* The lender's side of a relay: see transport/remote.c. Every lender waits for its borrowers, and so gets here. */
static void serve_relays(struct context *context) {
    context->mine->asked = 0;
    context->cma_failed = true;
    for (int k = 0; k < context->member_count; k++) {
        struct area *area = context->areas[k];
        if (area->relay.lender != 1 + context->me || !context_stores(context, k))
            continue;
        char *own = (char *)(uintptr_t)area->relay.address, *relayed = context->stores[k]->relayed;
        memcpy(area->relay.writing ? own : relayed, area->relay.writing ? relayed : own,
               least(area->relay.bytes, RELAY_BYTES));
        area->relay.lender = 0;
    }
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
        bool absent = context_misses(context, k);
        if (left && absent)
            return context_fail(context, FAULT_LEFT, rank, 0);
        /* What the library carries may arrive after its sender has gone. */
        if (suspect || !(absent || (rank == awaited && !waiter->polls_mpi)))
            continue;
        if (left || (k != context->me && context->watches_processes &&
                     process_is_gone(context->members[k].peer->process->pid))) {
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
static void say_overdue(struct context *context, const struct waiter *waiter) {
    /* Once this rank has committed to a step, a slower member must not wait for it there again. */
    if (context->mine && !waiter->patient && context->committed != context->step + 1) {
        atomic_store_explicit(&context->mine->overdue, context->step, memory_order_relaxed);
        atomic_thread_fence(memory_order_seq_cst);
    }
}

static bool look_around(struct context *context, struct waiter *waiter, int rank) {
    const struct settings *settings = &context->status.settings;
    double seconds = wait_seconds(waiter);
    bool overdue = settings->timeout && seconds >= settings->timeout;
    if (context->survey && !survey_look(context, seconds))
        return false;
    if (context->areas && !(calls_agree(context) && none_failed(context, rank, overdue || waiter->looks > 2) &&
                            none_gone(context, waiter, rank)))
        return false;
    if (waiter->patient)
        return true;
    if (overdue)
        return context_fail(context, FAULT_TIMEOUT, rank, 0);
    bool warn = !settings->timeout && settings->warn_after && seconds >= settings->warn_after &&
                context->warned_call != context->status.calls + 1;
    if (warn)
        context->warned_call = context->status.calls + 1;
    if (warn && context->fiber)
        context->is_late = true;
    return context->fiber || attend(warn ? context : NULL) || context_fail(context, FAULT_INTERRUPTED, rank, 0);
}

static bool read_clock(struct waiter *waiter) {
    waiter->last = now_ns();
    if (!waiter->started)
        waiter->started = waiter->looked = waiter->last;
    if (waiter->last - waiter->looked < LOOK_EVERY)
        return false;
    waiter->looked = waiter->last;
    return true;
}

/* A rank that waits may be the target of a message or of a one-sided call, which a nap would hold up. So, as in the
 * libraries, it sleeps only to spare a core that others need, or if it has no library to serve. */
HOT bool wait_pause(struct waiter *waiter, const struct status *status) {
    bool crowded = status && status->crowded, may_sleep = crowded || (status && !status->comm);
    if (!crowded && waiter->turns < SPINS_UNTIMED) {
        waiter->turns++;
        relax();
        return false;
    }
    wait_hooks.unlock();
    bool due = read_clock(waiter);
    uint64_t waited = waiter->last - waiter->started;
    bool drives = waiter->polls_mpi || !crowded || waited >= SPIN_UNTIL;
    if (drives && !waiter->polls_mpi)
        mpi_progress();
    /* Most libraries yield by themselves when they are crowded. */
    if (due || (crowded ? drives && waited < YIELD_UNTIL && ++waiter->polls % 4 : waited < SPIN_UNTIL))
        return due;
    wait_hooks.idle();
    if (!may_sleep || waited < (waiter->polls_mpi ? SHORT_NAPS_UNTIL : YIELD_UNTIL))
        sched_yield();
    else
        nap(waited < SHORT_NAPS_UNTIL ? SHORT_NAP : LONG_NAP);
    return false;
}

/* On a fiber, the time passes with its driver. */
static bool yield_to_driver(struct context *context, struct waiter *waiter) {
    if (waiter->turns >= SPINS_UNTIMED / 2 && read_clock(waiter))
        return true;
    context->moved = waiter->turns == 0;
    waiter->turns += waiter->turns < SPINS_UNTIMED;
    fiber_yield(context->fiber);
    return false;
}

/* A turn in which a look is due passes no time, so the caller has just tested its condition. It does so again between
 * the first look and the second. */
HOT bool wait_turn(struct context *context, struct waiter *waiter, int rank) {
    uint64_t before = waiter->last;
    context->status.awaited = rank;
    bool due = context->fiber ? yield_to_driver(context, waiter) : wait_pause(waiter, &context->status);
    if (!before)
        return true;
    context->status.waited_ns[rank < 0 ? context->size : rank] += context->fiber ? 0 : waiter->last - before;
    if (context->areas && atomic_load_explicit(&context->mine->asked, memory_order_relaxed))
        serve_relays(context);
    if (due && ++waiter->looks == 1)
        say_overdue(context, waiter);
    return !due || waiter->looks == 1 || look_around(context, waiter, rank);
}
