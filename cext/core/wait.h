/* Waiting: spin, then yield, then sleep, all the while driving MPI and watching for what would make the wait endless.
 */
#pragma once
#include "core/context.h"

/* What the host language does around waits. Any of them may be NULL. */
extern struct hooks {
    void *(*suspend)(void);                      /* lets other threads run; not NULL on return */
    bool (*attend)(struct context *, bool warn); /* handles signals, and warns of a long wait; false gives up */
} hooks;

static inline void wait_suspend(struct context *context) {
    if (!context->suspended && hooks.suspend)
        context->suspended = hooks.suspend();
}

uint64_t now_ns(void);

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
