/* step_commit of cext/transport/step.c: of 3 ranks that may each give up while they wait, all enter the library
 * or none does. -DNO_COMMIT takes it out, and must fail. */

#define RANKS 3

bool posted[RANKS], wavering[RANKS], failed[RANKS];
byte entered, gave_up;

active [RANKS] proctype member() {
    byte k;
    posted[_pid] = true;
    for (k : 0 .. RANKS - 1) {
        do
        :: posted[k] -> break
        :: !posted[k] ->
            if
            :: wavering[_pid] -> goto give_up
            :: wavering[_pid] = true
            fi
        od
    }
#ifndef NO_COMMIT
    wavering[_pid] = false;
    for (k : 0 .. RANKS - 1) {
        if
        :: !wavering[k]
        :: wavering[k] && (failed[0] || failed[1] || failed[2]) -> goto give_up
        fi
    }
#endif
    atomic { entered++; assert(gave_up == 0) }
    goto done;
give_up:
    atomic { failed[_pid] = true; gave_up++; assert(entered == 0) }
done:
    skip
}
