/* Chooses a call's algorithm. Ranks that chose differently would hang, so this rests only on the question, and on what
 * the ranks have agreed in their set-up. api.h declares the rest. */
#pragma once
#include "engine/communicator.h"

enum verdict { VERDICT_ERROR, VERDICT_NONE, VERDICT_GIVEN };

/* The host language's part, which runs on the caller's thread before a call is queued. Given the `name` in a table's
 * rule, it builds that schedule, unless it can't run there. With none, it answers for what forces an algorithm, or for
 * the selector. It may narrow the answer whatever its verdict. */
extern enum verdict (*choice_asker)(struct communicator *communicator, const struct question *question,
                                    const char *name, struct answer *answer);

/* choice_decide, from memory if it can be, on a communicator that is set up. NULL after an error. */
const struct choice *choice_find(struct communicator *communicator, const struct question *question, bool nonblocking);

/* The library's own algorithm, with acoll's kernels where its results would differ. */
const struct choice *choice_of_library(const struct question *question);

/* For where no rule answers. */
enum standby {
    STANDBY_LIBRARY,
    STANDBY_LIBRARY_WITH_KERNELS,
    STANDBY_SEGMENT,
    STANDBY_IN_ORDER,
    STANDBY_NODE_AWARE,
    STANDBY_NEIGHBORS,
    STANDBYS
};
const struct choice *choice_standby(enum standby which, int collective);
