/* Runs a call by a chosen algorithm. These return false after a failure, which is then in the context's status. */
#pragma once
#include "core/context.h"

bool dispatch(struct context *context, const struct call *call, const struct choice *choice);

/* Only compares the call with the other ranks', before the caller hands it to the library. */
bool dispatch_announce(struct context *context, const struct call *call, const struct choice *choice);

/* Starts a call whose steps the caller makes itself: it gets a number, and the signature that its steps carry. */
bool dispatch_open(struct context *context, const struct call *call, const struct choice *choice);

/* Only the library's form, with nothing compared. Half types need the context's `own_kernels`. If `ordered`, a
 * reduction folds in rank order, for which every rank gathers all inputs. */
bool dispatch_to_library(struct context *context, const struct call *call, bool ordered);
