/* One rank's arguments of a collective, reduced to addresses. */
#pragma once
#include "api.h"
#include "base/layout.h"

struct call {
    int collective, element, op, root;
    size_t
        bytes; /* a block, or the whole vector; for allgatherv the sum of all blocks; 0 for alltoallv and alltoallw */

    /* Contiguous. In place, `input` points into `output`: for allgather(v) at this rank's block, else at its start.
     * bcast has both alike, and reduce has no output but on the root. */
    const char *input;
    char *output;

    /* A region per rank, in the v and w forms. Those of allgatherv are contiguous, and it has no `sends`. What is
     * sent never overlaps what is received. */
    const struct region *sends, *receives;
};

static inline bool is_reduction(int collective) { return collective >= ALLREDUCE && collective <= REDUCE; }
static inline bool is_pairwise(int collective) { return collective == ALLTOALLV || collective == ALLTOALLW; }

/* Where the block of `rank` goes in an allgather or allgatherv, and its size. */
static inline char *gathered_block(const struct call *call, int rank, size_t *bytes) {
    *bytes = call->receives ? call->receives[rank].bytes : call->bytes;
    return call->receives ? call->receives[rank].start : call->output + (size_t)rank * call->bytes;
}
