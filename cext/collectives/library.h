/* `mpi`: the library's own collectives. Data travels as bytes, so that ranks may describe it differently, and what is
 * too long for an int goes in pieces. */
#pragma once
#include "core/call.h"
#include "core/context.h"

bool library_run(struct context *context, const struct call *call);
