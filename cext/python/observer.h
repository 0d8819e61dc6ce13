/* Times calls for acollpy/dropin/recorder.py. */
#pragma once
#include "python/setup.h"

struct trace {
    enum route route;
    bool objects; /* a lower-case method */
    struct counter *counter;
    size_t bytes;
    uint64_t started, *waited_before;
};

extern PyObject *observer;

/* False within a call that is being timed, so that the calls it makes on its way don't count twice. */
bool observer_watches(void);

/* binding_find, which also reports a set-up. */
bool observer_find(PyObject *comm, bool strict, struct binding **binding);

/* `binding` is NULL for an intercommunicator. The end passes `result` on, unless the observer raises. */
bool observer_begin(struct binding *binding, struct trace *trace);
PyObject *observer_end(struct binding *binding, int collective, struct trace *trace, PyObject *result);

PyObject *observer_set(PyObject *module, PyObject *object);
