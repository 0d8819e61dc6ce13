/* A process keeps the segment of the communicator that it freed last. If all ranks of a new communicator hold the same
 * one, in the same state, they go on with it, which saves most of the set-up. The rest is declared in api.h. */
#pragma once
#include "core/context.h"

/* Before closing a context: takes its segment, if that can be used again. */
void spare_keep(struct context *context);
