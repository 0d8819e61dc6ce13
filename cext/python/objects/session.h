/* One lower-case call on one rank.
 *
 * As in mpi4py, a rank that can't pickle its own object raises alone, and may try again. A later exception doesn't end
 * the call. It is put aside, and from then on the rank sends a notice in place of each object. So the ranks stay in
 * step, and whoever needed that object raises too. Only a failure of the exchange ends it. */
#pragma once
#include "engine/communicator.h"
#include "python/objects/message.h"

struct session {
    struct communicator *communicator;
    struct context *context;
    PyThreadState *thread; /* while it is in the engine */
    bool begun;            /* it has been there */
    int collective, root, rank, size;
    PyObject *op;
    int op_number;   /* in OBJECT_OPERATIONS of model/enums.py; OP_OTHER unless it is builtin */
    bool standard;   /* see pickler_is_standard */
    PyObject *error; /* the first exception */
    struct message notice;
    size_t bytes; /* for the statistics */
    int transport;
    struct workspace workspace;
};

/* Puts the pending exception aside. */
void session_defer(struct session *session);

/* `message` is clear. `object` may be NULL after an exception. */
void session_pack(struct session *session, PyObject *object, struct message *message);

/* NULL if there has been an exception. The message is spent, but has to be cleared. */
PyObject *session_unpack(struct session *session, const struct message *message);

/* The same for a message that this rank has packed, which stays as it is. */
PyObject *session_unpack_copy(struct session *session, const struct message *message);

static inline PyObject *session_op(const struct session *session, PyObject *left, PyObject *right) {
    return session->op_number == OP_SUM ? PyNumber_Add(left, right)
                                        : PyObject_CallFunctionObjArgs(session->op, left, right, NULL);
}

/* session_op, or NULL if there has been an exception. */
PyObject *session_apply(struct session *session, PyObject *left, PyObject *right);

/* Clear messages. NULL after a failure, which the other ranks learn of. */
struct message *session_messages(struct session *session, int count);

/* Adds to `bytes` the data of a NumPy array or scalar, or the encoding of anything else. */
void session_count(struct session *session, const struct message *message);

/* Passes the result on, or raises the exception that was put aside. */
PyObject *session_close(struct session *session, PyObject *result);
