/* Runs a call by a chosen algorithm. These return false after a failure, which is then in the context's status. */
#pragma once
#include "core/call.h"
#include "core/context.h"

bool dispatch(struct context *context, const struct call *call, struct choice *choice);

/* Only compares the call with the other ranks', before the caller hands it to the library. */
bool dispatch_announce(struct context *context, const struct call *call, struct choice *choice);
