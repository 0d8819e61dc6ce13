#include "python/calls/requests.h"

#include <math.h>

#include "base/hot.h"
#include "python/calls/communicators.h"
#include "python/state/hooks.h"

static PyTypeObject *request_type;
static struct call_request *_Atomic finished;

/* On any thread, without the GIL. */
static void on_finish(struct posted *posted) {
    struct call_request *request = (struct call_request *)((char *)posted - offsetof(struct call_request, posted));
    atomic_store_explicit(&posted->done, true, memory_order_release);
    request->next_finished = finished;
    while (!atomic_compare_exchange_weak(&finished, &request->next_finished, request))
        ;
}

HOT struct call_request *request_create(const struct given *given) {
    struct call_request *request = PyObject_New(struct call_request, request_type);
    if (!request)
        return NULL;
    memset(&request->comm, 0, offsetof(struct call_request, posted.prepared) - offsetof(struct call_request, comm));
    request->comm = Py_NewRef(given->comm);
    request->algorithm = Py_XNewRef(given->algorithm);
    request->collective = given->collective;
    request->posted.finished = on_finish;
    return request;
}

HOT enum reading request_parse(struct call_request *request, const struct given *given,
                               const struct communicator *communicator) {
    request->is_parsed = true;
    return parse(given, communicator->context.rank, communicator->context.size, communicator->neighbors,
                 &request->buffers, &request->posted.prepared);
}

/* A late peer, or the library, may still use the buffers of a failed call, so they are never released. */
static void release_buffers(struct call_request *request) {
    if (!request->is_parsed)
        return;
    request->is_parsed = false;
    if (request->posted.request.failed)
        request->buffers.send.array = request->buffers.receive.array = NULL;
    parse_close(&request->buffers, &request->posted.prepared);
}

HOT static void destroy(struct call_request *request) {
    release_buffers(request);
    collective_forget(&request->posted);
    Py_DECREF(request->comm);
    Py_XDECREF(request->algorithm);
    Py_XDECREF(request->error);
    PyObject_Free(request);
    Py_DECREF(request_type);
}

HOT void requests_collect(void) {
    if (!atomic_load_explicit(&finished, memory_order_relaxed))
        return;
    for (struct call_request *request = atomic_exchange(&finished, NULL), *next; request; request = next) {
        next = request->next_finished;
        release_buffers(request);
        Py_DECREF((PyObject *)request);
    }
}

static bool is_done(void *posted, const struct waiter *waiter) {
    return (void)waiter, atomic_load_explicit(&((struct posted *)posted)->done, memory_order_acquire);
}

/* A test releases the GIL too, or a loop of them would starve a turn. */
static enum waited complete_within(struct call_request *request, double seconds) {
    struct posted *posted = &request->posted;
    enum waited waited = WAIT_OVER;
    requests_note_wait();
    if (!posted->done && queue_is_mine(&posted->communicator->queue))
        return RAISE_OWN(ERROR_OTHER, "a callback can't wait for a call that is queued behind it"), WAIT_INTERRUPTED;
    if (!posted->done) {
        PyThreadState *thread = engine_enter(true);
        waited = requests_wait(is_done, posted, &posted->communicator->context.status, seconds);
        engine_exit(thread);
    }
    if (waited != WAIT_OVER)
        return waited;
    release_buffers(request);
    requests_collect();
    if (!request->error && posted->error && !raise_error(posted->error))
        request->error = take_exception();
    return request->error ? (raise_exception(request->error), WAIT_INTERRUPTED) : WAIT_OVER;
}

static PyObject *method_test(struct call_request *request, PyObject *unused) {
    (void)unused;
    enum waited waited = complete_within(request, 0);
    return waited == WAIT_INTERRUPTED ? NULL : PyBool_FromLong(waited == WAIT_OVER);
}

static PyObject *method_wait(struct call_request *request, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    Py_ssize_t given = count + (names ? Py_SIZE(names) : 0);
    if (given > 1 || (given > count && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, 0), "timeout") != 0))
        return PyErr_Format(PyExc_TypeError, "wait() takes only a timeout");
    PyObject *limit = given && args[0] != Py_None ? call_back("read_timeout", "(O)", args[0]) : NULL;
    double seconds = limit ? PyFloat_AsDouble(limit) : INFINITY;
    Py_XDECREF(limit);
    enum waited waited = given && PyErr_Occurred() ? WAIT_INTERRUPTED : complete_within(request, seconds);
    if (waited == WAIT_TOO_LONG)
        return call_back("time_out", "(nid)", request->posted.communicator, request->collective, seconds);
    return waited == WAIT_OVER ? Py_NewRef(Py_None) : NULL;
}

/* A task that only awaits the library's request stands in the way of no call on other memory. */
static bool await_library(struct call_request *request, const struct given *given, struct communicator *communicator) {
    if (request_parse(request, given, communicator) == READING_ERROR)
        return false;
    memcpy(request->posted.request.touches, request->posted.prepared.touches, sizeof request->posted.request.touches);
    return request->posted.uses_handle = true;
}

static PyObject *post_turn(PyObject *module, PyObject *args) {
    (void)module;
    struct given given = {.collective = -1};
    struct communicator *communicator;
    PyObject *packed;
    int in_library;
    mpi_handle handle;
    if (!state_ready() || !PyArg_ParseTuple(args, "OOp", &given.comm, &packed, &in_library) ||
        !communicator_in(given.comm, false, &communicator) ||
        (packed != Py_None && !given_unpack(given.comm, packed, &given)))
        return NULL;
    struct call_request *request = request_create(&given);
    bool posted = request && (!in_library || await_library(request, &given, communicator));
    if (posted) {
        PyThreadState *thread = engine_enter(false);
        posted = collective_post_turn(communicator, &request->posted, given.as_mpi ? &handle : NULL);
        engine_exit(thread);
    }
    if (posted)
        return Py_BuildValue("ON", request, given.as_mpi ? py.request_new(handle) : Py_NewRef((PyObject *)request));
    Py_XDECREF((PyObject *)request);
    return raise_error(error_latest()), NULL;
}

static PyObject *take_turn(struct call_request *request, PyObject *task) {
    struct posted *posted = &request->posted;
    PyThreadState *thread = engine_enter(false);
    queue_begin_turn(&posted->communicator->queue, &posted->request);
    engine_exit(thread);
    PyObject *result = PyObject_CallNoArgs(task);
    if (!result) {
        request->error = take_exception();
        const char *text = NULL;
        result = call_back("kind_and_words", "(O)", request->error);
        if (result && PyArg_ParseTuple(result, "iy", &error_latest()->kind, &text))
            error_set(error_latest()->kind, "%s", text);
        posted->error = error_keep();
        PyErr_Clear();
    }
    Py_XDECREF(result);
    thread = engine_enter(false);
    queue_end_turn(&posted->communicator->queue);
    engine_exit(thread);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"test", (PyCFunction)method_test, METH_NOARGS,
     "test($self)\n--\n\nWhether the call is complete. If it has failed, raise what went wrong."},
    {"wait", FAST_WITH_KEYWORDS(method_wait),
     "wait($self, timeout=None)\n--\n\nWait for the call, and raise what went wrong. After a CollectiveTimeout for "
     "`timeout` seconds it goes on."},
    {"_take_turn", (PyCFunction)take_turn, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMethodDef functions[] = {{"post_turn", post_turn, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

bool requests_start(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};
    PyType_Spec spec = {"acollpy._calls.Request", sizeof(struct call_request), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (request_type = (PyTypeObject *)PyType_FromSpec(&spec)) && !PyModule_AddType(module, request_type) &&
           !PyModule_AddFunctions(module, functions);
}
