/* acoll.Request: a request of the engine, with the Python objects that it keeps alive. */
#pragma once
#include "python/arguments.h"
#include "python/binding.h"

struct posted {
    PyObject_HEAD struct request request;
    struct binding *binding;
    struct posted *newer, *older;
    int collective;        /* -1 for a task that is none */
    bool uses_comm;        /* the communicator must not go before it is done */
    bool concluded;        /* its buffers have been released, and `error` is final */
    PyObject *sbuf, *rbuf; /* as they were given; either may be NULL */
    PyObject *action;      /* what its host step calls, if anything */
    PyObject *error;
    mpi_handle twin; /* see mpi_requests.h */
    struct twin_outcome *twin_outcome;
    bool is_prepared, normalises;
    struct prepared prepared;
};

/* A new one, for the caller to fill in. It takes over the `request.context` unless that is the binding's. */
struct posted *requests_create(struct binding *binding, const struct arguments *arguments);

/* Puts it in its binding's queue, which holds a reference until it is done. */
void requests_post(struct posted *posted);

/* Releases what the requests that are done have held. */
void requests_collect(void);

/* Waits for all of a binding's requests. Their failures stay with them. False if the wait was interrupted. */
bool requests_drain(struct binding *binding, bool strict);

/* One look of a long wait for requests, with the GIL: signals, and warnings. `binding` may be NULL. */
bool requests_attend(struct binding *binding, bool strict);

/* The failure of the oldest request with a twin that nobody has been told of. A new reference, or NULL. */
PyObject *requests_take_failure(void);

bool requests_start(PyObject *module);
