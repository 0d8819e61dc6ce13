/* The queues of cext/engine/request.c, for spin: 2 ranks with 2 communicators each. A program posts a request on each,
 * in either order. Then it waits for each in either order, and may first block in the library until the other rank
 * is done. A request takes two steps, and the second needs the peer's first. It yields where it would wait.
 *
 * -DNO_CLAIM lets two threads drive one queue, -DNO_THREAD leaves a rank's requests to its program, and -DNO_WAKE lets
 * the thread sleep through a post. Each must fail. */

#define STEPS 2
#define AT(rank, comm) (2 * (rank) + (comm))

bool queued[4], driven[4], asleep[2], finished[2], blocked;
byte step[4], drivers[4];

#define CAN_MOVE(rank, comm) (queued[AT(rank, comm)] && step[AT(1 - rank, comm)] >= step[AT(rank, comm)])
#ifdef NO_CLAIM
#define CAN_DRIVE(rank, comm) CAN_MOVE(rank, comm)
#else
#define CAN_DRIVE(rank, comm) (CAN_MOVE(rank, comm) && !driven[AT(rank, comm)])
#endif
#define BUSY(rank) (queued[AT(rank, 0)] || queued[AT(rank, 1)])

/* Its first line is the guard, under the lock. */
inline drive(comm) {
    atomic { CAN_DRIVE(me, comm) -> driven[AT(me, comm)] = true; drivers[AT(me, comm)]++ }
    assert(drivers[AT(me, comm)] == 1);
    if
    :: step[AT(me, comm)] < STEPS -> step[AT(me, comm)]++; complete = false
    :: else -> complete = true
    fi;
    atomic { drivers[AT(me, comm)]--; driven[AT(me, comm)] = false; queued[AT(me, comm)] = !complete; complete = false }
}

inline post(comm) {
    atomic {
        queued[AT(me, comm)] = true;
#ifndef NO_WAKE
        asleep[me] = false
#endif
    }
}

inline wait(comm) {
    do
    :: !queued[AT(me, comm)] -> assert(step[AT(1 - me, comm)] == STEPS); break
    :: drive(comm)
    od
}

active [2] proctype program() {
    byte me = _pid;
    bool complete;
    if
    :: post(0); post(1)
    :: post(1); post(0)
    fi;
    if
    :: atomic { !blocked -> blocked = true }; finished[1 - me]
    :: skip
    fi;
    if
    :: wait(0); wait(1)
    :: wait(1); wait(0)
    fi;
    finished[me] = true
}

#ifndef NO_THREAD
active [2] proctype thread() {
    byte me = _pid - 2;
    bool complete;
end:
    do
    :: drive(0)
    :: drive(1)
    :: atomic { !BUSY(me) -> asleep[me] = true };
end_asleep:
       !asleep[me]
    od
}
#endif
