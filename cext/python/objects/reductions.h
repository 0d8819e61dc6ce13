/* reduce, allreduce, scan and exscan. */
#pragma once
#include "python/objects/session.h"

/* NULL after any exception. */
PyObject *reduce_objects(struct session *session, PyObject *given);

/* The same under mpi4py.rc.fast_reduce = False: gather, and fold from the left. */
PyObject *reduce_gathered(struct session *session, PyObject *given);
