/* Checks between nodes, where no segment shows what the others are doing. */
#pragma once
#include "core/call.h"
#include "core/context.h"

/* Compares the call with every other rank's. If any two differ, all fail. */
bool rollcall_compare(struct context *context, const struct call *call);

/* Waits until every rank has arrived, in a way that can time out, as the library's blocking calls can't. */
bool rollcall_arrive(struct context *context, const struct call *call);
