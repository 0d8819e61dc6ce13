#include "python/requests.h"

#include <math.h>

#include "core/wait.h"
#include "python/entry.h"

static PyTypeObject *request_type;
static PyObject *untold; /* a list of exceptions */

static struct posted *posted_of(struct request *request) {
    return (struct posted *)((char *)request - offsetof(struct posted, request));
}

struct posted *requests_create(struct binding *binding, const struct arguments *arguments) {
    struct posted *posted = PyObject_New(struct posted, request_type);
    if (!posted)
        return NULL;
    memset(&posted->request, 0, offsetof(struct posted, prepared) - offsetof(struct posted, request));
    posted->binding = (struct binding *)Py_NewRef((PyObject *)binding);
    posted->request.context = binding->context;
    posted->collective = arguments ? arguments->collective : -1;
    posted->sbuf = arguments ? Py_XNewRef(arguments->sbuf) : NULL;
    posted->rbuf = arguments ? Py_XNewRef(arguments->rbuf) : NULL;
    return posted;
}

static void release(struct posted *posted) {
    if (posted->request.context != posted->binding->context)
        context_destroy(posted->request.context);
    posted->request.context = posted->binding->context;
    if (posted->is_prepared)
        arguments_close_after_error(&posted->prepared);
    posted->is_prepared = false;
    Py_CLEAR(posted->sbuf);
    Py_CLEAR(posted->rbuf);
    Py_CLEAR(posted->action);
}

static void destroy(struct posted *posted) {
    release(posted);
    Py_XDECREF(posted->error);
    Py_DECREF((PyObject *)posted->binding);
    PyObject_Free(posted);
    Py_DECREF(request_type);
}

void requests_post(struct posted *posted) {
    struct binding *binding = posted->binding;
    Py_INCREF((PyObject *)posted);
    if ((posted->older = binding->posted))
        posted->older->newer = posted;
    binding->posted = posted;
    binding->comm_users += posted->uses_comm;
    request_post(&binding->queue, &posted->request);
}

/* A late peer, or the library, may still use the buffers of a failed call, so they are never released. */
static void abandon(struct posted *posted) {
    posted->is_prepared = false;
    posted->sbuf = posted->rbuf = posted->action = NULL;
    posted->request.context = posted->binding->context;
}

static void explain_failure(struct posted *posted) {
    const struct failure *failure = &posted->request.context->status.failure;
    if (posted->request.context == posted->binding->context)
        binding_raise(posted->binding);
    else if (failure->fault == FAULT_LIBRARY && failure->code)
        raise_mpi(failure->code);
    else if (failure->fault == FAULT_LIBRARY)
        raise_own("Error", "blocks of this length need acoll's own messages: make a blocking call on the communicator "
                           "first, at THREAD_MULTIPLE");
    else
        PyErr_NoMemory();
    posted->error = take_exception();
    abandon(posted);
}

static void conclude(struct posted *posted) {
    const struct request *request = &posted->request;
    if (request->failed && !posted->error)
        explain_failure(posted);
    if (posted->concluded)
        return;
    posted->concluded = true;
    if (request->kind == REQUEST_SET_UP)
        binding_confirm(posted->binding);
    if (request->choice && !request->failed)
        counter_add(request->choice->counter, request->transport, posted->prepared.moved);
    if (posted->error && posted->twin && PyList_Append(untold, posted->error))
        PyErr_Clear();
    *(posted->newer ? &posted->newer->older : &posted->binding->posted) = posted->older;
    if (posted->older)
        posted->older->newer = posted->newer;
    posted->binding->comm_users -= posted->uses_comm;
    release(posted);
}

void requests_collect(void) {
    for (struct request *request = requests_take_done(), *next; request; request = next) {
        next = request->next;
        conclude(posted_of(request));
        Py_DECREF((PyObject *)posted_of(request));
    }
    binding_reap();
}

PyObject *requests_take_failure(void) {
    PyObject *error = PyList_Size(untold) ? Py_NewRef(PyList_GetItem(untold, 0)) : NULL;
    if (error)
        PyList_SetSlice(untold, 0, 1, NULL);
    return error;
}

/* For a tentative call whose choice doesn't hold. */
static bool run_anew(struct posted *posted) {
    struct binding *binding = posted->binding;
    struct question question = entry_question(&(struct arguments){0}, &posted->prepared);
    PyObject *algorithm =
        PyObject_CallMethod(py.support, "algorithm_after_set_up", "Oiniii", binding, question.collective,
                            question.nbytes, question.element, question.op, question.root);
    question.algorithm = algorithm == Py_None ? NULL : algorithm;
    posted->request.choice = NULL;
    if (algorithm && binding_enter(binding, false)) {
        posted->request.choice = entry_run(binding, posted->request.call, &question, posted->prepared.moved);
        posted->request.transport = binding->context->transport;
        binding_exit(binding);
        if (!posted->request.choice && binding->context->status.failure.fault)
            abandon(posted);
    }
    Py_XDECREF(algorithm);
    return posted->request.choice;
}

static bool finish_call(struct posted *posted) {
    if (!posted->request.has_run && !run_anew(posted))
        return false;
    if (posted->normalises)
        entry_normalise(posted->request.call, posted->binding->context->rank);
    return buffer_finish(&posted->prepared.receive);
}

static bool host_step(struct request *request) {
    struct posted *posted = posted_of(request);
    if (request->failed)
        return false;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool sets_up = request->kind == REQUEST_SET_UP, in_python = sets_up || posted->action;
    if (!sets_up)
        binding_confirm(posted->binding);
    PyObject *result = sets_up          ? PyObject_CallMethod(py.support, "finish_set_up", "(O)", posted->binding)
                       : posted->action ? PyObject_CallNoArgs(posted->action)
                                        : NULL;
    bool done = in_python ? result != NULL : finish_call(posted);
    Py_XDECREF(result);
    if (!done)
        posted->error = take_exception();
    if (!done && sets_up)
        context_give_up(request->context);
    Py_CLEAR(posted->action);
    PyGILState_Release(gil);
    return done;
}

static bool allows_threads(void) { return mpi.is.threads && Py_IsInitialized(); }

static bool warn_of_wait(struct binding *binding, bool strict) {
    if (!atomic_exchange(&binding->context->overdue, false))
        return true;
    PyObject *owner = binding_owner(binding);
    PyObject *result =
        owner ? PyObject_CallMethod(py.support, "warn_of_wait", "OO", owner, strict ? Py_True : Py_False) : NULL;
    Py_XDECREF(result);
    return result;
}

bool requests_attend(struct binding *binding, bool strict) {
    if (binding)
        return (strict && !interrupt_is_pending() ? true : binding_check_signals(binding, strict)) &&
               warn_of_wait(binding, strict);
    for (int k = 0; k < BUCKETS; k++)
        for (binding = bindings[k]; binding; binding = binding->next)
            if (binding->context->overdue)
                return warn_of_wait(binding, strict);
    return true;
}

/* Waits for a request, and so for all before it. Returns 1, 0 after `seconds`, or -1 after an exception. */
static int await(struct posted *posted, double seconds, bool strict) {
    struct binding *binding = posted->binding;
    bool crowded = binding->context->status.rules.crowded, inside = requests_driven_here();
    PyThreadState *thread = posted->request.slow || posted->older ? PyEval_SaveThread() : NULL;
    uint64_t started = 0, moved = 0, looked = 0;
    int outcome = 1;
    for (struct waiter waiter = {0};
         outcome > 0 && !atomic_load_explicit(&posted->request.done, memory_order_acquire);) {
        if (queue_drive(&binding->queue, !requests_have_threads()) == DRIVE_MOVED) {
            waiter.turns = 0;
            moved = 0;
            continue;
        }
        if (seconds > 0 && wait_spins(&waiter, crowded))
            continue;
        thread = thread ? thread : PyEval_SaveThread(); /* also in a test, or a loop of them would starve a task */
        uint64_t now = now_ns();
        looked = started ? looked : now;
        started = started ? started : now;
        moved = moved ? moved : now;
        outcome = (double)(now - started) * 1e-9 < seconds;
        if (now - looked >= LOOK_EVERY || binding->context->overdue) {
            PyEval_RestoreThread(thread);
            outcome = requests_attend(binding, strict) ? outcome : -1;
            thread = PyEval_SaveThread();
            looked = now;
        }
        wait_pause(&waiter, crowded || inside, now - moved);
    }
    if (thread)
        PyEval_RestoreThread(thread);
    if (outcome > 0) {
        requests_collect();
        conclude(posted); /* another thread may be in the middle of collecting it */
    }
    return outcome;
}

bool requests_drain(struct binding *binding, bool strict) {
    int outcome = 1;
    while (binding->posted && outcome > 0) {
        struct posted *newest = (struct posted *)Py_NewRef((PyObject *)binding->posted);
        outcome = await(newest, INFINITY, strict);
        Py_DECREF((PyObject *)newest);
    }
    return outcome > 0;
}

/* Open MPI crashes if a communicator goes before its requests. */
static void before_free(struct binding *binding) {
    if (!requests_drain(binding, true))
        PyErr_WriteUnraisable((PyObject *)binding);
}

static int complete_within(struct posted *posted, double seconds) {
    if (!posted->request.done && queue_is_driven_here(&posted->binding->queue))
        return raise_own("Error", "a callback can't wait for a call that is queued behind it") - 1;
    int outcome = posted->concluded ? 1 : await(posted, seconds, false);
    if (outcome <= 0 || !posted->error)
        return outcome;
    raise_exception(posted->error);
    return -1;
}

static PyObject *method_test(struct posted *posted, PyObject *unused) {
    (void)unused;
    int outcome = complete_within(posted, 0);
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

static PyObject *method_wait(struct posted *posted, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    Py_ssize_t given = count + (names ? Py_SIZE(names) : 0);
    if (given > 1 || (given > count && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, 0), "timeout") != 0))
        return PyErr_Format(PyExc_TypeError, "wait() takes only a timeout");
    PyObject *limit =
        given && args[0] != Py_None ? PyObject_CallMethod(py.support, "read_timeout", "(O)", args[0]) : NULL;
    double seconds = limit ? PyFloat_AsDouble(limit) : INFINITY;
    Py_XDECREF(limit);
    int outcome = given && PyErr_Occurred() ? -1 : complete_within(posted, seconds);
    if (outcome == 0)
        return PyObject_CallMethod(py.support, "time_out", "Oid", posted->binding, posted->collective, seconds);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"test", (PyCFunction)method_test, METH_NOARGS,
     "test($self)\n--\n\nWhether the call is complete. If it has failed, raise what went wrong."},
    {"wait", FAST_WITH_KEYWORDS(method_wait),
     "wait($self, timeout=None)\n--\n\nWait for the call, and raise what went wrong. After a CollectiveTimeout for "
     "`timeout` seconds it goes on."},
    {NULL, NULL, 0, NULL},
};

static PyObject *buffers_in_flight(PyObject *module, PyObject *binding) {
    (void)module;
    if (!Py_IS_TYPE(binding, binding_type))
        return PyErr_Format(PyExc_TypeError, "%R is no binding", binding);
    requests_collect();
    PyObject *buffers = PyList_New(0);
    for (struct posted *posted = ((struct binding *)binding)->posted; buffers && posted; posted = posted->older)
        if (PyList_Append(buffers, or_none(posted->sbuf)) || PyList_Append(buffers, or_none(posted->rbuf)))
            Py_CLEAR(buffers);
    return buffers;
}

static PyObject *drain(PyObject *module, PyObject *binding) {
    (void)module;
    if (!Py_IS_TYPE(binding, binding_type))
        return PyErr_Format(PyExc_TypeError, "%R is no binding", binding);
    bool done =
        queue_is_driven_here(&((struct binding *)binding)->queue) || requests_drain((struct binding *)binding, false);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* Calls that nobody has waited for may hold up the end of the program for this long in all. */
static double grace = 10;

static void finish_requests(bool may_block) {
    struct waiter waiter = {0};
    uint64_t started = now_ns(), waited = 0;
    for (; requests_in_flight() && (double)waited * 1e-9 < grace; waited = now_ns() - started)
        if (!requests_drive(may_block))
            wait_pause(&waiter, true, waited);
    grace -= (double)waited * 1e-9;
}

static PyObject *finish_all(PyObject *module, PyObject *seconds) {
    (void)module;
    double most_seconds = PyFloat_AsDouble(seconds);
    if (PyErr_Occurred())
        return NULL;
    grace = most_seconds < grace ? most_seconds : grace;
    PyThreadState *thread = PyEval_SaveThread();
    finish_requests(!requests_have_threads());
    PyEval_RestoreThread(thread);
    requests_collect();
    Py_RETURN_NONE;
}

/* mpi4py holds the GIL through MPI_Finalize, and tasks need it. */
static void finalising(void) {
    if (requests_in_flight() && Py_IsInitialized()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        PyThreadState *thread = PyEval_SaveThread();
        finish_requests(false);
        PyEval_RestoreThread(thread);
        PyGILState_Release(gil);
    }
    finish_requests(false);
    requests_stop_threads();
    binding_leave_all();
    setup_leave();
}

static void drive_others(void) { requests_drive(false); }

static PyMethodDef functions[] = {
    {"buffers_in_flight", buffers_in_flight, METH_O, NULL},
    {"drain", drain, METH_O, NULL},
    {"finish_all", finish_all, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

bool requests_start(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};
    PyType_Spec spec = {"acollpy._calls.Request", sizeof(struct posted), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    request_hooks = (struct request_hooks){host_step, allows_threads};
    hooks.idle = drive_others;
    mpi.finalising = finalising;
    binding_before_free = before_free;
    return (untold = PyList_New(0)) && (request_type = (PyTypeObject *)PyType_FromSpec(&spec)) &&
           !PyModule_AddType(module, request_type) && !PyModule_AddFunctions(module, functions);
}
