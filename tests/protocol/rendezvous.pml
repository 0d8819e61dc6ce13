/* cext/engine/rendezvous.c: 3 ranks set up two communicators in turn. Each may stay away from a rendezvous or tire of
 * it at any time. All of them meet, with the right areas, or all use the library's exchange.
 * -DNO_CALLING_OFF lets a rank that has been counted just leave, and -DNO_OUTCOME takes a later invitation for a
 * meeting that failed. Each must fail. */

#define RANKS 3
#define ROUNDS 2

byte number, missing; /* with `off`, the invitation's state */
bool off;
byte label;
byte listed[ROUNDS * RANKS]; /* in rank 0's area for each communicator */
byte met[ROUNDS], exchanging[ROUNDS];

#define OPEN (missing > 0 && !off)

active [RANKS] proctype rank() {
    byte round, seen;
    bool all;
    for (round : 0 .. ROUNDS - 1) {
        if
        :: goto library
        :: _pid == 0 ->
            label = round;
            atomic { number++; missing = RANKS - 1; off = false; seen = number }
        :: atomic { _pid != 0 && OPEN -> seen = number }
            all = (label == round);
            if
            :: atomic { all && OPEN && number == seen -> skip }
            :: else -> goto library
            fi;
            listed[round * RANKS + _pid] = 1;
            if
            :: atomic { OPEN && number == seen -> missing-- }
            :: else -> goto library
            fi
        fi;
        do
#ifdef NO_OUTCOME
        :: number != seen -> goto library
#else
        :: number != seen -> all = listed[round * RANKS]; break
#endif
        :: atomic { number == seen && !OPEN -> all = !off }; break
#ifdef NO_CALLING_OFF
        :: number == seen && OPEN -> goto library
#else
        :: atomic { number == seen && OPEN -> off = true }
#endif
        od;
        if
        :: !all -> goto library
        :: all && _pid == 0 -> listed[round * RANKS] = 1
        :: else
        fi;
        atomic { met[round]++; assert(exchanging[round] == 0 && listed[round * RANKS + 1] && listed[round * RANKS + 2]) }
        goto next;
library:
        atomic { exchanging[round]++; assert(met[round] == 0) }
        exchanging[round] == RANKS;
next:
        skip
    }
}
