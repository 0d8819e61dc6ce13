/* The native algorithms. Each row of the table has its forms, in a file of this folder.
 *
 * `shm` is for one node, with two copies through the segment. Long data goes in several steps, so that one rank's
 * reading overlaps another's writing.
 *
 * `direct` is for one node too, with one copy straight between the ranks' buffers: see loans.h.
 *
 * `library` makes the MPI library's own call, in pieces if it is too long for an int. For AVG it only adds.
 *
 * There are two ranks or more, and the call isn't empty. All return false after a failure. */
#pragma once
#include "base/reduce.h"
#include "transport/library.h"
#include "transport/step.h"

typedef bool form(struct context *context, const struct call *call);

struct forms {
    form *shm, *direct, *library;
};

#define DECLARE(number, name, ...) extern const struct forms name##_forms;
EACH_AMONG_ALL(DECLARE)
#undef DECLARE

/* Folds the first `source_count` of context->sources. */
static inline void fold_sources(const struct context *context, const struct call *call, int source_count, char *into,
                                size_t bytes) {
    reduce_fold(into, context->sources, source_count, quotient(bytes, element_bytes[call->element]), call->element,
                call->op);
}

/* Reading every rank's whole vector beats a second step while that is no more than this. */
enum { ONE_SHOT_BYTES = 32 << 10 };

static inline bool folds_in_one_shot(const struct context *context, const struct call *call) {
    return context->member_count == 2 || call->bytes * (size_t)context->member_count <= ONE_SHOT_BYTES;
}
