/* bcast, gather, scatter, allgather and alltoall. */
#pragma once
#include "python/objects/session.h"

/* The collective may be another than the session's, as a part of a reduction. NULL after any exception. */
PyObject *move_objects(struct session *session, int collective, int root, PyObject *given);
