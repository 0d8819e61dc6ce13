/* Waiting: spin, then yield, then sleep, all the while driving MPI and watching for what would make the wait endless.
 */
#pragma once
#include "core/context.h"
#include "os/clock.h"

/* What the host language does around waits. Any of them may be NULL. */
extern struct hooks {
    void *(*suspend)(void);                      /* lets other threads run; not NULL on return */
    bool (*attend)(struct context *, bool warn); /* handles signals, and warns of a long wait; false gives up */
    void (*idle)(void);                          /* moves this process's nonblocking calls along */
} hooks;

static inline void wait_suspend(struct context *context) {
    if (!context->fiber && !context->suspended && hooks.suspend)
        context->suspended = hooks.suspend();
}

/* A long wait looks for signals and failures this often, in ns. */
enum { LOOK_EVERY = 20000000 };

/* Starts as zeros. */
struct waiter {
    unsigned turns, looks;
    bool patient;   /* ends for another rank's failure only, not for the time or a signal */
    bool polls_mpi; /* the caller drives the library itself */
    int suspect;    /* 1 + the rank that seemed gone at the last look */
    uint64_t started, last, looked;
};

/* One turn of a wait for `rank`, which is -1 if there is no one rank. False after a failure. */
bool wait_turn(struct context *context, struct waiter *waiter, int rank);

/* The pace of every wait. The first tells whether to go on spinning without a look at the clock. The second drives
 * MPI unless the caller does, and then spins, yields or sleeps, as suits a wait that has lasted `waited` ns. */
bool wait_spins(struct waiter *waiter, bool crowded);
void wait_pause(const struct waiter *waiter, bool crowded, uint64_t waited);
