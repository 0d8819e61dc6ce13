/* Reductions that aren't elementwise over plain numbers: MINLOC and MAXLOC, and the program's own ops. Their operands
 * are laid out by their datatype, gaps included, so they work on copies. */
#pragma once
#include "engine/arguments.h"
#include "core/context.h"

/* For a blocking call with OP_OTHER. NULL if the library is the better choice. */
const struct choice *other_ops_choose(const struct context *context, const struct prepared *prepared);

/* On the caller's own stack, since an op may be Python's. */
bool other_ops_run(struct context *context, const struct prepared *prepared, const struct choice *choice);
