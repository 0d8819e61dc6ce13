/* Calling the MPI library's collectives. Data travels as bytes, so that ranks may describe it differently. */
#pragma once
#include "core/context.h"

/* Calls a collective with these arguments and the right communicator, in the form that suits the context's call. */
bool library_call(struct context *context, int collective, const uintptr_t *arguments, int count);

#define LIBRARY_WORDS(a, b, c, d, e, f, g, h, ...)                                                                     \
    (uintptr_t[]) {                                                                                                    \
        (uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e), (uintptr_t)(f),                \
            (uintptr_t)(g), (uintptr_t)(h)                                                                             \
    }
#define LIBRARY_COUNT(a, b, c, d, e, f, g, h, count, ...) count
#define LIBRARY_CALL(context, collective, ...)                                                                         \
    library_call(context, collective, LIBRARY_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0),                                       \
                 LIBRARY_COUNT(__VA_ARGS__, 8, 7, 6, 5, 4, 3))

bool library_succeeded(struct context *context, int code);

/* Whether the library's own function can take the whole call. A program's own call goes there only then. */
bool library_suits(const struct context *context, const struct call *call);

/* An array with MPI_BYTE for each rank, or 0 after a failure. */
uintptr_t library_byte_types(struct context *context);

static inline const void *library_input(const void *input, const void *in_place_at) {
    return input == in_place_at ? (const void *)mpi.is.in_place : input;
}

static inline mpi_handle library_type(const struct call *call) { return mpi.is.types[call->element]; }

/* For AVG it is the sum. If the context has `own_kernels`, it is an op that applies acoll's. */
mpi_handle library_op(const struct context *context, const struct call *call);

/* One side of a v call as the library wants it, of the blocks with at most `limit` bytes. */
struct v_side {
    char *start;
    int *counts, *offsets;
    size_t packed_bytes; /* if the blocks can't be described where they lie */
};

/* For the sides of the call that have regions, which but for a root's includes `own`. What is sent is packed now, and
 * what is received is unpacked after. */
bool library_describe(struct context *context, const struct call *call, size_t limit, struct v_side *out,
                      struct v_side *in);
void library_unpack(const struct context *context, const struct call *call, const struct v_side *in);

/* No rank knows whether another's totals pass an int, but both ranks of a pair know whether its block is longer. */
static inline size_t library_pair_limit(const struct context *context) { return INT32_MAX / (size_t)context->size; }

bool library_bcast(struct context *context, char *start, size_t bytes, int root);
