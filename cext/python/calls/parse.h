/* From a collective's Python arguments to the engine's. */
#pragma once
#include "engine/arguments.h"
#include "python/buffers/buffer.h"

struct given {
    int collective;
    bool as_mpi; /* it comes by one of mpi4py's methods */
    /* NULL where absent. The buffer of bcast is `rbuf`. */
    PyObject *comm, *sbuf, *rbuf, *op, *root, *algorithm, *counts;
};

/* What the engine's arguments point to. */
struct buffers {
    struct buffer send, receive;
    Py_ssize_t *slices;
    size_t own_count; /* after READING_LACKS_COUNTS */
};

/* A reduction that only the library can do comes back with OP_OTHER. parse_close is due in any case. */
enum reading parse(const struct given *given, int rank, int size, const struct neighbors *neighbors,
                   struct buffers *buffers, struct prepared *prepared);

void parse_close(struct buffers *buffers, struct prepared *prepared);

/* The call as an Arguments tuple, and the reverse, which borrows. */
PyObject *given_pack(const struct given *given);
bool given_unpack(PyObject *comm, PyObject *packed, struct given *given);
