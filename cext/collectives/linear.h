/* Any collective from its row alone, as one message for each pair of ranks. It works across nodes, and reductions fold
 * in rank order. The members must have posted a step of the call. */
#pragma once
#include "collectives/forms.h"

form linear_run;

/* Sends and receives the blocks with other ranks that have more than `beyond` bytes. */
bool linear_move(struct context *context, const struct call *call, size_t beyond);

/* Copies what a rank has for itself. */
void linear_keep_own(const struct context *context, const struct call *call);
