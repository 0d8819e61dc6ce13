/* Runs a prepared call, through contiguous copies where the algorithms can't use its buffers. A long call that any rank
 * has to pack goes in passes, each of which is a call on a piece of every block, so the copies don't grow with it. */
#pragma once
#include "core/context.h"
#include "engine/arguments.h"

/* With a context that is `detached` from the other ranks, it is a single call of the library's. */
bool packing_run(struct context *context, struct prepared *prepared, const struct choice *choice, bool detached);
