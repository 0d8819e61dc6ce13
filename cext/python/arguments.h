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
};

/* A reduction that only the library can do comes back with OP_OTHER, and no addresses. Close it in any case. */
enum outcome arguments_prepare(const struct arguments *arguments, int rank, int size, struct prepared *prepared);

static inline void arguments_close(struct prepared *prepared) {
    buffer_close(&prepared->send);
    buffer_close(&prepared->receive);
}
