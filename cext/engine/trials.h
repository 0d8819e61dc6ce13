/* How a long call's bytes are copied: by CMA or through the segment, and by ordinary or streaming stores. What is best
 * depends on the CPU, on which cores share a cache, and on what the program does with its buffers next, and on a
 * virtual machine it changes. So a rank learns it, for each collective and size class, in short trials.
 *
 * This is each rank's own choice, and never changes a result. Trials go by the count of calls, so ranks that make the
 * same calls try the same way together. */
#pragma once
#include "core/context.h"

/* Below this there is nothing to choose. */
enum { TRIALS_FROM = 8 << 10 };

/* Sets context->copying for a call in which this rank sends or receives `bytes`. Returns whether it is being timed. */
bool trials_begin(struct context *context, const struct call *call, const struct choice *choice, size_t bytes);

/* After a call that is being timed. */
void trials_end(struct context *context);
