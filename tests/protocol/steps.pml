/* The protocol of cext/transport/step.h, for spin: flags, slots, outboxes and loans, on 3 ranks that make every sequence of
 * calls. Memory holds the number of the step that wrote it, and a reader asserts that it finds its own step's.
 * Spin also finds any deadlock. Memory is sequentially consistent here; tests/native/threads.c covers the orders.
 *
 * Each of -DNO_SLOT_ACK, -DNO_OUTBOX_ACK and -DNO_LOAN_ACK takes out one acknowledgement, and must fail.
 * -DNEVER_AHEAD asserts that no root is ever as far ahead as the slots allow, and must fail too. */

#define RANKS 3
#define SLOTS 3 /* fewer than the engine's 8, so that each is reused sooner */
#ifndef STEPS
#define STEPS 4
#endif

mtype = { EXCHANGE, BCAST, GATHER, SCAN, LOAN };

typedef Area { byte flag[SLOTS]; byte slot[SLOTS]; byte outbox[2]; byte lent };
Area area[RANKS];

/* The call that starts at each step, which the first rank to get there picks. Rank 0 is the root. A scatter is a BCAST. */
mtype kind[STEPS + 1];
bool large[STEPS + 2];

#define POSTED(rank, s) (area[rank].flag[(s) % SLOTS] >= (s))
#define AHEAD(k) ((me + (k)) % RANKS)
#define OTHERS_POSTED(s) (POSTED(AHEAD(1), s) && POSTED(AHEAD(2), s))
#define LATER(a, b) ((a) > (b) -> (a) : (b))

inline step_begin(in_outbox) {
    d_step {
        step++;
        box = box ^ large[step];
#ifndef NO_SLOT_ACK
        needed = LATER(step - SLOTS + 1, 0);
#endif
        if
        :: in_outbox ->
#ifndef NO_OUTBOX_ACK
            needed = (filled[box] -> LATER(needed, filled[box] + 1) : needed);
#endif
            filled[box] = step
        :: else
        fi
    }
    atomic {
        if
        :: known < needed -> OTHERS_POSTED(needed); known = (OTHERS_POSTED(step - 1) -> step - 1 : needed)
        :: else
        fi;
        needed = 0
    }
    if
    :: in_outbox -> area[me].outbox[box] = step
    :: else
    fi
}

inline step_post() {
    area[me].slot[step % SLOTS] = step;
    area[me].flag[step % SLOTS] = step
}

inline step_await(peer, in_outbox) {
    POSTED(peer, step);
    assert(area[peer].slot[step % SLOTS] == step && (!in_outbox || area[peer].outbox[box] == step))
}

inline step_await_all(in_outbox) {
    step_await(AHEAD(1), in_outbox);
    step_await(AHEAD(2), in_outbox);
    known = step
}

active [RANKS] proctype member() {
    byte me = _pid, step, known, needed, filled[2];
    bit box;
    do
    :: step >= STEPS -> break
    :: else ->
        atomic {
            if
            :: kind[step + 1] == 0 ->
                if :: kind[step + 1] = EXCHANGE :: kind[step + 1] = BCAST :: kind[step + 1] = LOAN
                   :: kind[step + 1] = GATHER :: kind[step + 1] = SCAN fi;
                if :: kind[step + 1] != LOAN -> large[step + 1] = true :: skip fi
            :: else
            fi
        }
        if
        :: kind[step + 1] == EXCHANGE ->
            step_begin(large[step]);
            step_post();
            step_await_all(large[step])
        :: kind[step + 1] == BCAST ->
            step_begin((large[step] && me == 0));
            step_post();
            if
            :: me != 0 -> step_await(0, large[step])
            :: else ->
#ifdef NEVER_AHEAD
                assert(step < SLOTS || OTHERS_POSTED(step - SLOTS + 2))
#else
                skip
#endif
            fi
        :: kind[step + 1] == GATHER ->
            step_begin((large[step] && me != 0));
            step_post();
            if
            :: me == 0 -> step_await_all(large[step])
            :: else
            fi
        :: kind[step + 1] == SCAN ->
            step_begin((large[step] && me != RANKS - 1));
            step_post();
            if
            :: me > 0 -> step_await(0, large[step])
            :: else
            fi;
            if
            :: me > 1 -> step_await(1, large[step])
            :: else
            fi
        :: kind[step + 1] == LOAN ->
            area[me].lent = step + 1;
            step_begin(false);
            step_post();
            step_await_all(false);
            assert(area[AHEAD(1)].lent == step && area[AHEAD(2)].lent == step);
            step_begin(false);
            step_post();
#ifndef NO_LOAN_ACK
            step_await_all(false);
#endif
            area[me].lent = 0 /* the caller overwrites its buffer */
        fi
    od
}
