/* The queues of cext/engine/request.c, for spin: 2 ranks with 2 communicators each. A program posts a call, a turn and
 * a call on the first, and one call on the second, before or after those. Then it waits for both in either order, and
 * may first block in the library until the other rank is done. A request posts one step, and needs the peer's.
 *
 * -DTHREADLESS has no progress thread and no turn, and its programs don't block. Each of these must fail:
 * -DNO_CLAIM lets two threads drive one queue, -DNO_TURNS lets any thread drive a turn, -DNO_THREAD leaves a rank's
 * requests to its program, -DNO_WAKE lets the thread sleep through a post, and with -DTHREADLESS, -DOWN_QUEUE has a
 * waiter drive only the queue that it waits for. */

#define AT(rank, comm) (2 * (rank) + (comm))
#define MINE(comm) AT(me, comm)
#define TURN 1

bool driven[4], asleep[2], finished[2], blocked;
byte posted[4], retired[4], step[4], users[4];

#define QUEUED(comm) (retired[MINE(comm)] < posted[MINE(comm)])
#define CAN_MOVE(comm) \
    (QUEUED(comm) && (step[MINE(comm)] == retired[MINE(comm)] || step[AT(1 - me, comm)] > retired[MINE(comm)]))
#if defined(THREADLESS) || defined(NO_TURNS)
#define IS_CALL(comm) true
#else
#define IS_CALL(comm) (retired[MINE(comm)] != TURN)
#endif
#ifdef NO_CLAIM
#define IS_FREE(comm) true
#else
#define IS_FREE(comm) !driven[MINE(comm)]
#endif

/* Both blocks have the lock. Between them the request is on its fiber, up to its next wait. */
inline drive(comm) {
    atomic { CAN_MOVE(comm) && IS_CALL(comm) && IS_FREE(comm) -> driven[MINE(comm)] = true; users[MINE(comm)]++ }
    atomic {
        assert(users[MINE(comm)] == 1);
        if
        :: step[MINE(comm)] == retired[MINE(comm)] -> step[MINE(comm)]++
        :: else -> retired[MINE(comm)]++
        fi;
        users[MINE(comm)]--;
        driven[MINE(comm)] = false
    }
}

/* Whether the poster goes on to drive makes no difference, since it may leave a request to others. */
inline post(comm) {
    atomic {
        posted[MINE(comm)]++;
#ifndef NO_WAKE
        asleep[me] = false
#endif
    }
}

inline wait(condition, comm) {
    do
    :: condition -> break
    :: drive(comm)
#ifndef OWN_QUEUE
    :: drive(1 - comm)
#endif
    od
}

active [2] proctype program() {
    byte me = _pid;
    if
    :: post(0); post(0); post(0); post(1)
    :: post(1); post(0); post(0); post(0)
    fi;
#ifndef THREADLESS
    if
    :: atomic { !blocked -> blocked = true }; finished[1 - me]
    :: skip
    fi;
#endif
    if
    :: wait(!QUEUED(0), 0); wait(!QUEUED(1), 1)
    :: wait(!QUEUED(1), 1); wait(!QUEUED(0), 0)
    fi;
    assert(step[AT(1 - me, 0)] == 3 && step[AT(1 - me, 1)] == 1);
    finished[me] = true
}

#ifndef THREADLESS
/* Between queue_begin_turn and queue_end_turn it makes a blocking call. */
active [2] proctype task() {
    byte me = _pid - 2;
    posted[MINE(0)] > TURN;
    wait(retired[MINE(0)] >= TURN, 0);
    atomic { users[MINE(0)]++; assert(users[MINE(0)] == 1 && step[MINE(0)] == TURN); step[MINE(0)]++ }
    step[AT(1 - me, 0)] > TURN;
    atomic { users[MINE(0)]--; retired[MINE(0)]++ }
}

#ifndef NO_THREAD
active [2] proctype thread() {
    byte me = _pid - 4;
end:
    do
    :: drive(0)
    :: drive(1)
    :: atomic { !QUEUED(0) && !QUEUED(1) -> asleep[me] = true };
end_asleep:
       !asleep[me]
    od
}
#endif
#endif
