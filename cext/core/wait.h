/* The one way to wait: spin, then yield, all the while driving MPI and watching for what would make it endless. */
#pragma once
#include "core/context.h"
#include "os/clock.h"

extern struct wait_hooks {
    /* Lets the host language handle signals, and show a warning unless that is NULL. False gives the wait up. */
    bool (*attend)(const char *warning);
    void (*idle)(void); /* moves this process's nonblocking calls along */
    /* Comes before a call waits past its first spins, copies much or enters the library. Python gives up the GIL. */
    void (*unlock)(void);
    bool (*is_only_thread)(void); /* whether the program is known to have no other */
} wait_hooks;

/* Starts as zeros. */
struct waiter {
    unsigned turns, polls, looks;
    bool patient;   /* ends for another rank's failure only, not for the time or a signal */
    bool polls_mpi; /* the caller drives the library itself */
    int suspect;    /* 1 + the rank that seemed gone at the last look */
    uint64_t started, last, looked;
};

/* One turn of a call's wait for `rank`, which is -1 if there is no one rank. False after a failure. */
bool wait_turn(struct context *context, struct waiter *waiter, int rank);

/* The part of a turn that passes the time, for a wait outside any call. It returns true every 20 ms, when a look
 * around is due. `status` may be NULL. */
bool wait_pause(struct waiter *waiter, const struct status *status);

static inline double wait_seconds(const struct waiter *waiter) {
    return (double)(waiter->last - waiter->started) * 1e-9;
}

/* A program expects each collective to move its pending messages, also one in which the rank never waits. So a call
 * ends with this. It drives the library, unless it has just done so. */
void wait_move_messages(void);

/* Makes up for that, before a probe or a test. What a peer has sent before a collective is then there. */
void wait_catch_up(void);

/* What wait_hooks.attend does where there is no host language. */
bool wait_print(const char *warning);
