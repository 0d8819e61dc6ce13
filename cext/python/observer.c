#include "python/observer.h"

#include "core/wait.h"

PyObject *observer;
static _Thread_local bool timing;

bool observer_watches(void) { return !timing; }

bool observer_find(PyObject *comm, bool strict, struct binding **binding) {
    bool is_new = is_mpi_comm(comm) && !binding_known(comm);
    unsigned long long started = is_new ? now_ns() : 0;
    if (!binding_find(comm, strict, binding))
        return false;
    if (!is_new || !*binding || (*binding)->context->size == 1 || !observer)
        return true;
    PyObject *result = PyObject_CallMethod(observer, "set_up", "OK", binding_owner(*binding), now_ns() - started);
    Py_XDECREF(result);
    return result;
}

bool observer_begin(struct binding *binding, struct trace *trace) {
    if (binding) {
        size_t bytes = ((size_t)binding->context->size + 1) * sizeof(uint64_t);
        if (!(trace->waited_before = PyMem_Malloc(bytes)))
            return PyErr_NoMemory();
        memcpy(trace->waited_before, binding->context->status.waited_ns, bytes);
        Py_INCREF((PyObject *)binding);
    } else {
        trace->route = ROUTE_INTERCOMM;
    }
    timing = true;
    trace->started = now_ns();
    return true;
}

/* A list of (rank, nanoseconds), in which the communicator's size stands for no one rank. */
static PyObject *waits_since(const struct binding *binding, const uint64_t *before) {
    PyObject *waits = PyList_New(0);
    for (int rank = 0; binding && waits && rank <= binding->context->size; rank++) {
        unsigned long long waited = binding->context->status.waited_ns[rank] - before[rank];
        PyObject *pair = waited ? Py_BuildValue("iK", rank, waited) : NULL;
        if (waited && (!pair || PyList_Append(waits, pair)))
            Py_CLEAR(waits);
        Py_XDECREF(pair);
    }
    return waits;
}

PyObject *observer_end(struct binding *binding, int collective, struct trace *trace, PyObject *result) {
    unsigned long long elapsed = now_ns() - trace->started;
    timing = false;
    if (result && observer) {
        PyObject *noted =
            PyObject_CallMethod(observer, "call", "OiiinnKN", binding ? binding_owner(binding) : Py_None, collective,
                                trace->objects, trace->route, (Py_ssize_t)trace->counter, (Py_ssize_t)trace->bytes,
                                elapsed, waits_since(binding, trace->waited_before));
        if (!noted)
            Py_CLEAR(result);
        Py_XDECREF(noted);
    }
    PyMem_Free(trace->waited_before);
    if (binding)
        Py_DECREF((PyObject *)binding);
    return result;
}

PyObject *observer_set(PyObject *module, PyObject *object) {
    (void)module;
    PyObject *previous = observer;
    observer = object == Py_None ? NULL : Py_NewRef(object);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}
