/* One blocking call, from its arguments to its result. */
#pragma once
#include "python/arguments.h"
#include "python/setup.h"

/* Shorter calls keep the GIL unless they have to wait. */
enum { SUSPEND_FROM = 16 << 10 };

/* `arguments->comm` is a communicator, or a binding, whose calls aren't intercepted. */
PyObject *entry_call(const struct arguments *arguments);

/* Chooses an algorithm for a call on a binding that has been entered, and runs it, without counting it. Returns the
 * choice, or NULL after an exception. If the context has failed then, a late peer may still use the call's buffers. */
struct choice *entry_run(struct binding *binding, const struct call *call, const struct question *question,
                         size_t moved);

static inline struct question entry_question(const struct arguments *arguments, const struct prepared *prepared) {
    const struct call *call = &prepared->call;
    return (struct question){call->collective, prepared->element, call->op,
                             call->root,       prepared->nbytes,  arguments->algorithm};
}

/* NumPy's logical reductions give 0 or 1 even of one operand; MPI's copy it. */
static inline bool entry_normalises(const struct arguments *arguments, const struct call *call,
                                    const struct context *context) {
    return call->op >= OP_LAND && call->op <= OP_LXOR && !arguments->strict &&
           call_source_count(call, context->rank, context->size) == 1;
}

void entry_normalise(const struct call *call, int rank);

/* Whether the pending exception is about the arguments, so that in a strict call mpi4py should judge them. */
bool entry_is_refusal(void);

/* The call as an Arguments tuple. */
PyObject *entry_pack(const struct arguments *arguments);

/* The reverse. The references are borrowed. */
bool entry_unpack(PyObject *comm, PyObject *packed, struct arguments *arguments);

/* Calls mpi4py's own method, for a strict call. */
PyObject *entry_forward(const struct arguments *arguments, bool nonblocking);

void entry_start(void);
