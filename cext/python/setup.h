/* Brings a binding to where a blocking call can be made on it: set up, and with no request in flight. */
#pragma once
#include "python/binding.h"

bool binding_find_slowly(PyObject *comm, bool strict, struct binding **binding);

/* Like binding_look_up, but the first use of a communicator is collective. */
static inline bool binding_find(PyObject *comm, bool strict, struct binding **binding) {
    return (is_mpi_comm(comm) && (*binding = binding_known(comm)) && (*binding)->state == BINDING_READY &&
            !(*binding)->posted) ||
           binding_find_slowly(comm, strict, binding);
}

/* For a nonblocking call on a new binding: posts its set-up, if every rank is known to be on the node that this
 * process offers. Otherwise Python decides. False after an exception. */
bool setup_post_if_local(struct binding *binding);

/* Tells the offered node's other processes that this one sets up no more communicators there. It needs no GIL. */
void setup_leave(void);

extern PyMethodDef setup_functions[];
