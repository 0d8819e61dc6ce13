/* From a collective's Python arguments to a `struct call`. */
#pragma once
#include "core/call.h"
#include "python/buffer.h"

struct arguments {
    int collective;
    bool strict; /* of a wrapped communicator */
    /* NULL where absent. The buffer of bcast is `rbuf`. */
    PyObject *comm, *sbuf, *rbuf, *op, *root, *algorithm, *counts;
};

struct prepared {
    struct call call;
    struct buffer send, receive;
    int element;   /* for selectors; call.element is only that of reductions */
    size_t nbytes; /* the size in tables */
    size_t moved;  /* the size in statistics */
    struct region *slices;

    /* The call has no `counts`, so the caller must gather every rank's `call.own_bytes` for arguments_take_counts. */
    bool lacks_counts;
};

/* A reduction that only the library can do comes back with OP_OTHER, and no addresses. After OUTCOME_REFUSED,
 * `call.bytes` is the size of the block that this rank would send. Close it in any case. */
enum outcome arguments_prepare(const struct arguments *arguments, int rank, int size, struct prepared *prepared);

/* The same without touching the data, so `call` has no addresses to rely on. A strict call must be regular here. */
enum outcome arguments_check(const struct arguments *arguments, int rank, int size, struct prepared *prepared);

/* False after an exception. */
bool arguments_take_counts(struct prepared *prepared, const size_t *bytes, int size);

/* Whether a buffer travels through a copy, so that it was read when the call was prepared, or is written at the end. */
static inline bool arguments_copied(const struct prepared *prepared) {
    return buffer_is_copied(&prepared->send) || buffer_is_copied(&prepared->receive);
}

/* Lets the call be finished after the program has freed its datatypes. False after an exception. */
static inline bool arguments_detach(struct prepared *prepared) { return buffer_detach(&prepared->receive); }

static inline void arguments_close(struct prepared *prepared) {
    if (prepared->slices)
        PyMem_Free(prepared->slices);
    buffer_close(&prepared->send);
    buffer_close(&prepared->receive);
}

/* Releasing a buffer may run its owner's Python code, which must not find an exception pending. */
void arguments_close_after_error(struct prepared *prepared);
