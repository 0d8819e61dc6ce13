/* acoll.Request: a request of the engine, with the Python objects that it keeps alive. */
#pragma once
#include "engine/collective.h"
#include "python/calls/parse.h"

struct call_request {
    PyObject_HEAD PyObject *comm, *algorithm, *error;
    int collective; /* -1 for a turn that is none */
    bool is_parsed;
    struct call_request *next_finished;
    struct posted posted;
    struct buffers buffers;
};

/* The reference is the engine's once it has been posted. NULL after an exception. */
struct call_request *request_create(const struct given *given);

enum reading request_parse(struct call_request *request, const struct given *given,
                           const struct communicator *communicator);

/* Releases what the requests that are done have held. */
void requests_collect(void);

bool requests_start(PyObject *module);
