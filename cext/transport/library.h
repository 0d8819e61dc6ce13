/* Calling the MPI library's collectives. Data travels as bytes, so that ranks may describe it differently. */
#pragma once
#include "core/context.h"
#include "os/mpi_abi.h"

/* Calls a collective with these arguments and the right communicator, in the form that suits the context's call. */
#define LIBRARY_CALL(context, blocking, nonblocking_form, ...)                                                         \
    (library_is_nonblocking(context)                                                                                   \
         ? library_await(context, mpi.nonblocking_form(__VA_ARGS__, library_comm(context), library_request(context)))  \
         : library_succeeded(context, mpi.blocking(__VA_ARGS__, (context)->status.comm)))

static inline bool library_is_nonblocking(const struct context *context) {
    return context->nonblocking || context->status.mixes_forms;
}

bool library_succeeded(struct context *context, int code);

/* Waits for the request that a call with this outcome has put in library_request. */
bool library_await(struct context *context, int code);

static inline mpi_handle *library_request(struct context *context) {
    context->library_request = 0;
    return &context->library_request;
}

/* Only a call that is started on the program's thread, in its order, may lack a network. */
static inline mpi_handle library_comm(const struct context *context) {
    return context->status.network ? context->status.network : context->status.comm;
}

static inline const void *library_input(const void *input, const void *in_place_at) {
    return input == in_place_at ? (const void *)mpi.is.in_place : input;
}

static inline mpi_handle library_type(const struct call *call) { return mpi.is.types[call->element]; }

/* For AVG it is the sum. If the context has `own_kernels`, it is an op that applies acoll's. */
mpi_handle library_op(const struct context *context, const struct call *call);

/* One side of a v call as the library wants it, of the blocks with at most `limit` bytes. */
struct side {
    char *start;
    int *counts, *offsets;
    size_t packed_bytes; /* if the blocks can't be described where they lie */
};

/* For the sides of the call that have regions. What is sent is packed now, and what is received is unpacked after. */
bool library_describe(struct context *context, const struct call *call, size_t limit, struct side *out,
                      struct side *in);
void library_unpack(const struct context *context, const struct call *call, const struct side *in);

/* No rank knows whether another's totals pass an int, but both ranks of a pair know whether its block is longer. */
static inline size_t library_pair_limit(const struct context *context) { return INT32_MAX / (size_t)context->size; }

bool library_bcast(struct context *context, char *start, size_t bytes, int root);
