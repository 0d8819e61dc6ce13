#include "python/calls/communicators.h"

#include "base/hot.h"
#include "core/words.h"
#include "engine/collective.h"
#include "engine/setup.h"
#include "python/state/hooks.h"
#include "transport/step.h"

static bool in_context(PyObject *context, struct communicator **found) {
    static PyObject *name;
    PyObject *address =
        name || (name = PyUnicode_InternFromString("engine_address")) ? PyObject_GetAttr(context, name) : NULL;
    if (!address)
        return REFUSE(TypeError, "comm must be an mpi4py communicator, not %R", Py_TYPE(context));
    *found = PyLong_AsVoidPtr(address);
    Py_DECREF(address);
    return *found;
}

static bool attach(mpi_handle handle, bool as_mpi, struct communicator **found) {
    PyThreadState *thread = engine_enter(false);
    *found = communicator_of(handle, as_mpi);
    engine_exit(thread);
    return *found || raise_error(error_latest());
}

HOT bool communicator_in(PyObject *comm, bool as_mpi, struct communicator **found) {
    if (!is_mpi_comm(comm))
        return in_context(comm, found);
    mpi_handle handle = handle_of_comm(comm);
    if (!(*found = communicator_cached(handle)) && handle != mpi.is.null_comm && !attach(handle, as_mpi, found))
        return false;
    if (*found && (*found)->standing == STANDING_LIBRARY)
        *found = NULL;
    return true;
}

static PyObject *address_of(PyObject *module, PyObject *comm) {
    (void)module;
    struct communicator *found;
    return state_ready() && communicator_in(comm, false, &found) ? PyLong_FromVoidPtr(found) : NULL;
}

static PyObject *exclude(PyObject *module, PyObject *comm) {
    (void)module;
    struct communicator *found;
    if (!state_ready() || !communicator_in(comm, false, &found))
        return NULL;
    if (found && (communicator_is_busy(found) || (uint32_t)found->uses))
        return RAISE_OWN(ERROR_OTHER, "a communicator can't be excluded while it has calls in flight"), NULL;
    if (found)
        found->standing = STANDING_LIBRARY;
    Py_RETURN_NONE;
}

/* An action gives 1 or 0, or -1 after an error. */
static PyObject *act(PyObject *context, int (*action)(struct communicator *, void *), void *argument) {
    struct communicator *communicator;
    if (!state_ready() || !in_context(context, &communicator))
        return NULL;
    PyThreadState *thread = engine_enter(true);
    int answer = action(communicator, argument);
    engine_exit(thread);
    return answer < 0 ? (raise_error(error_latest()), NULL) : PyBool_FromLong(answer);
}

static int do_drain(struct communicator *communicator, void *unused) {
    return (void)unused, queue_drain(&communicator->queue, &communicator->context.status) ? 1 : -1;
}

static int do_set_up(struct communicator *communicator, void *exchange) {
    if (exchange)
        return setup_run(communicator, exchange) ? 1 : -1;
    enum outcome outcome = collective_enter(communicator);
    if (outcome == OUTCOME_DONE)
        communicator_exit(communicator);
    return outcome == OUTCOME_ERROR ? -1 : outcome == OUTCOME_DONE;
}

static int do_duplicate(struct communicator *communicator, void *unused) {
    int ready = do_set_up(communicator, unused);
    return ready > 0 && !setup_duplicate(communicator) ? -1 : ready;
}

static int do_all_on_device(struct communicator *communicator, void *unused) {
    (void)unused;
    if (collective_enter(communicator) != OUTCOME_DONE)
        return -1;
    int all = step_all_on_device(&communicator->context);
    if (all < 0)
        words_for_failure(&communicator->context);
    communicator_exit(communicator);
    return all;
}

#define DEFINE(name)                                                                                                   \
    static PyObject *name(PyObject *module, PyObject *context) { return (void)module, act(context, do_##name, NULL); }
DEFINE(drain)
DEFINE(duplicate)
DEFINE(all_on_device)

static PyObject *set_up(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *context;
    Py_ssize_t exchange = 0;
    return PyArg_ParseTuple(args, "O|n", &context, &exchange) ? act(context, do_set_up, (void *)exchange) : NULL;
}

PyMethodDef communicator_functions[] = {
    {"address_of", address_of, METH_O, NULL},
    {"exclude", exclude, METH_O, NULL},
    {"drain", drain, METH_O, NULL},
    {"duplicate", duplicate, METH_O, NULL},
    {"all_on_device", all_on_device, METH_O, NULL},
    {"set_up", set_up, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
