/* The trays of cext/collectives/blocks.h, on 3 ranks: nobody waits for a tray, and yet each reader finds its own step's block.
 * With -DNO_SWAP each rank always fills the tray in its own area, which must fail. */

#define RANKS 3
#define STEPS 3

byte posted[RANKS], trays[RANKS * RANKS];

#define PEER ((_pid + k) % RANKS)
#define TRAY(at_home) trays[((at_home) -> _pid * RANKS + PEER : PEER * RANKS + _pid)]
#define BLOCK(sender) (step * RANKS + (sender))

active [RANKS] proctype member() {
    byte step, k;
    bool swapped = true;
    for (step : 1 .. STEPS) {
#ifndef NO_SWAP
        swapped = !swapped;
#endif
        for (k : 1 .. RANKS - 1) {
            TRAY(swapped) = BLOCK(_pid)
        }
        posted[_pid] = step;
        for (k : 1 .. RANKS - 1) {
            posted[PEER] >= step;
            assert(TRAY(!swapped) == BLOCK(PEER))
        }
    }
}
