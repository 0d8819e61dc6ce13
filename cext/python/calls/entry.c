#include "python/calls/entry.h"

#include "base/hot.h"
#include "engine/choice.h"
#include "os/machine.h"
#include "python/calls/communicators.h"
#include "python/calls/forward.h"
#include "python/calls/requests.h"
#include "python/state/hooks.h"

/* mpi4py judges any other form of a method's arguments, and its call comes back to the engine by cext/interpose. */
static PyObject *by_mpi4py(const struct given *given, bool nonblocking) {
    PyObject *result =
        (buffer_may_be_on_device(given->sbuf) || buffer_may_be_on_device(given->rbuf)) && machine_has_gpu_runtime()
            ? forward_to_python("on_device", given, nonblocking)
            : Py_NewRef(Py_NotImplemented);
    if (result != Py_NotImplemented)
        return result;
    Py_DECREF(result);
    return forward_given(ROUTE_ENGINE, given, nonblocking);
}

/* For a call that has been read, and that the engine has neither made nor failed in. */
static PyObject *hand_on(const struct given *given, enum reading reading, size_t own_count, bool nonblocking) {
    if (given->as_mpi && reading == READING_ERROR)
        PyErr_Clear();
    if (given->as_mpi)
        return forward_given(reading == READING_OK ? ROUTE_LIBRARY : ROUTE_ENGINE, given, nonblocking);
    if (reading == READING_LACKS_COUNTS)
        return call_back("with_counts", "(ONin)", given->comm, given_pack(given), nonblocking, own_count);
    return reading == READING_ERROR
               ? NULL
               : forward_to_python(reading == READING_OK ? "by_library" : "on_device", given, nonblocking);
}

static inline PyObject *run(struct communicator *communicator, const struct given *given) {
    struct buffers buffers;
    struct prepared prepared;
    enum outcome outcome = OUTCOME_PASSED;
    enum reading reading = parse(given, communicator->context.rank, communicator->context.size, communicator->neighbors,
                                 &buffers, &prepared);
    if (reading == READING_OK) {
        PyThreadState *thread;
        engine_enter_briefly(!given->as_mpi, &thread);
        outcome = collective_run(communicator, &prepared, FIT);
        if (!given->as_mpi && given->collective == BARRIER) /* the program's probes may not come to cext/interpose */
            wait_hooks.unlock(), wait_catch_up();
        engine_exit(thread);
        if (prepared.abandoned) /* so they are never released */
            buffers.send.array = buffers.receive.array = NULL;
    }
    if (outcome == OUTCOME_ERROR)
        raise_error(error_latest());
    parse_close(&buffers, &prepared);
    return outcome == OUTCOME_DONE     ? Py_NewRef(Py_None)
           : outcome == OUTCOME_PASSED ? hand_on(given, reading, buffers.own_count, false)
                                       : NULL;
}

static PyObject *post(struct communicator *communicator, const struct given *given) {
    struct call_request *request = request_create(given);
    enum outcome outcome = OUTCOME_PASSED;
    mpi_handle handle;
    if (!request)
        return NULL;
    enum reading reading = request_parse(request, given, communicator);
    Py_INCREF((PyObject *)request); /* the engine's, which any thread may drop as soon as the call is done */
    if (reading == READING_OK) {
        PyThreadState *thread = engine_enter(!given->as_mpi);
        outcome = collective_post(communicator, &request->posted, given->as_mpi ? &handle : NULL);
        engine_exit(thread);
    }
    if (outcome == OUTCOME_DONE && !given->as_mpi)
        return (PyObject *)request;
    if (outcome == OUTCOME_ERROR)
        raise_error(error_latest());
    size_t own_count = request->buffers.own_count;
    Py_DECREF((PyObject *)request);
    if (outcome == OUTCOME_DONE)
        return py.request_new(handle);
    Py_DECREF((PyObject *)request);
    return outcome == OUTCOME_PASSED ? hand_on(given, reading, own_count, true) : NULL;
}

HOT PyObject *entry_call(const struct given *given, bool nonblocking) {
    struct communicator *communicator;
    if (given->as_mpi && !mpi.running && !engine_start())
        return forward_given(ROUTE_LIBRARY, given, nonblocking);
    if (!state_ready() || !communicator_in(given->comm, given->as_mpi, &communicator))
        return NULL;
    requests_collect();
    if (communicator && communicator->context.status.intercepted && is_mpi_comm(given->comm) &&
        !is_neighborly(given->collective))
        return forward_to_python("intercepted", given, nonblocking);
    if (given->as_mpi && !(buffer_is_plain(given->sbuf) && buffer_is_plain(given->rbuf) && given->op != py.ops[OP_AVG]))
        return by_mpi4py(given, nonblocking);
    if (given->as_mpi && communicator && !nonblocking && communicator->passes[given->collective] &&
        !buffer_has_halves(given->sbuf) && !buffer_has_halves(given->rbuf))
        return forward_given(ROUTE_ENGINE, given, false); /* which reads the arguments once */
    if (communicator)
        return nonblocking ? post(communicator, given) : run(communicator, given);
    counter_add(choice_of_library(&(struct question){.collective = given->collective, .op = OP_OTHER})->counter, BY_MPI,
                0);
    return hand_on(given, READING_OK, 0, nonblocking);
}
