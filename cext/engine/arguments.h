/* A call as its caller describes it, by counts and datatypes, and what the engine makes of that. */
#pragma once
#include <stdlib.h>

#include "core/call.h"
#include "mpi/datatype.h"
#include "os/maps.h"

/* One buffer. It has a part for each rank if its shape is COUNTS or TYPES. Without either, the rank has no such side.
 */
struct side {
    struct items whole;
    const struct items *parts;
};

static inline bool side_exists(const struct side *side) { return side->whole.type || side->parts; }

static inline bool shape_has_parts(int shape) { return shape == SHAPE_COUNTS || shape == SHAPE_TYPES; }

struct arguments {
    int collective, op, root;

    /* In place there is one side: `send` for a scatter(v), and otherwise `receive`, which then has the input's shape
     * unless it gathers. A bcast is always in place. */
    bool in_place;
    struct side send, receive;
    const size_t *slices; /* of a reduce_scatter: the bytes for each rank */

    const struct neighbors *neighbors; /* in a collective among them */

    /* For a reduction that comes back with OP_OTHER: the op, and the datatype of its operands if that is known. */
    mpi_handle other_op;
    const struct datatype *operand;

    /* The program has addressed the call to MPI. So it means what libraries take it to mean, and if the choice is the
     * library's algorithm, the caller passes it on as it came. */
    bool as_mpi;
    bool on_host; /* its memory is known not to be a GPU's */

    const char *algorithm; /* as in a question */
    uint64_t algorithm_id;
};

/* For how many ranks a side has blocks: 0 is `send`, and 1 is `receive`. */
static inline int arguments_blocks(const struct arguments *a, int side, int size) {
    return a->neighbors ? a->neighbors->degrees[side] : size;
}

void arguments_for_each_type(const struct arguments *a, int size, void (*action)(const struct datatype *));

struct prepared {
    struct arguments arguments;
    struct call call;
    struct question question;
    size_t moved;            /* the size in statistics */
    struct range touches[2]; /* what the two sides span */
    bool abandoned;          /* by collective_run: it has failed midway, and a late peer may still use its buffers */

    /* For packing.c. */
    struct region input, output; /* the sides that have no parts */
    struct region *regions;      /* a region for each rank in `sends`, and then in `receives` */
    size_t pitch;                /* of the output's blocks */
    bool has_input, has_output;
    bool in_place;
    bool packs;      /* the algorithms can't use the buffers where they lie */
    bool sets_aside; /* the input may overlap the output, so it is sent from a copy */
    bool own_first;  /* a short block of an allgather goes to its place, and all of that room is passed on */
};

enum fitness {
    UNFIT,    /* after an error */
    TOO_LONG, /* the same, but only since the rank has no room for its own block; the library's error is for that */
    FIT,
};

/* Fills in the rest from `arguments`, and touches no data. A reduction that only the library can do comes back with
 * OP_OTHER. arguments_close is due in any case. */
enum fitness arguments_prepare(struct prepared *prepared, int rank, int size);

/* Points the call at the regions, which have changed. */
void arguments_point(struct prepared *prepared, int rank, int size);

static inline void arguments_close(struct prepared *prepared) {
    if (prepared->regions)
        free(prepared->regions);
}
