/* Runs a call by a chosen algorithm. These return false after a failure, which is then in the context's status. */
#pragma once
#include "core/context.h"

bool dispatch(struct context *context, const struct call *call, const struct choice *choice);

/* Before the caller hands its own call to the library. If `meets`, a node's ranks wait for each other and compare. */
bool dispatch_announce(struct context *context, const struct call *call, const struct choice *choice, bool meets);

/* Starts a call whose steps the caller makes itself: it gets a number, and the signature that its steps carry. */
bool dispatch_open(struct context *context, const struct call *call, const struct choice *choice);

/* Only the library's form, with nothing compared. */
bool dispatch_to_library(struct context *context, const struct call *call, const struct choice *choice);
