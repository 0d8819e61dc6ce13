/* Checks between nodes, where no segment shows what the others are doing. */
#pragma once
#include "core/context.h"

/* Compares the call with every other rank's. If any two differ, all fail. */
bool compare_across_nodes(struct context *context, const struct call *call);

/* Waits until every rank has arrived, in a way that can time out, as the library's blocking calls can't. */
bool compare_arrivals(struct context *context, const struct call *call);

/* Sets `*flag` on all ranks if any has set it. All wait for all, within the current call. */
bool compare_flags(struct context *context, bool *flag);
