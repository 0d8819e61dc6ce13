#include "python/mpi_requests.h"

#include "core/wait.h"

/* The library and the request both own it: MPICH lets go at MPI_Request_free, also of a request that is in flight. */
struct twin_outcome {
    int code;
    _Atomic int owners;
};

static int query(void *outcome, mpi_status *status) {
    mpi.Status_set_elements(status, mpi.is.byte, 0);
    mpi.Status_set_cancelled(status, 0);
    return ((struct twin_outcome *)outcome)->code;
}

static int release(void *outcome) {
    if (--((struct twin_outcome *)outcome)->owners == 0)
        free(outcome);
    return 0;
}

static int cancel(void *outcome, int complete) {
    (void)outcome, (void)complete;
    return 0;
}

static void complete_twin(struct request *request) {
    struct posted *posted = (struct posted *)((char *)request - offsetof(struct posted, request));
    posted->twin_outcome->code = request->failed ? mpi.is.other_error : 0;
    if (mpi.running)
        mpi.Grequest_complete(posted->twin);
    release(posted->twin_outcome);
}

PyObject *mpi_request_for(struct posted *posted) {
    struct twin_outcome *outcome = malloc(sizeof *outcome);
    if (!outcome)
        return PyErr_NoMemory();
    *outcome = (struct twin_outcome){.owners = 2};
    int code = mpi.Grequest_start(query, release, cancel, outcome, &posted->twin);
    if (code) {
        free(outcome);
        raise_mpi(code);
        return NULL;
    }
    posted->twin_outcome = outcome;
    posted->request.completing = complete_twin;
    return py.request_new(posted->twin);
}

/* What a method waits for. */
enum need { NEED_NOTHING, NEED_ANY, NEED_ALL };

static bool is_met(enum need need, const mpi_handle *handles, Py_ssize_t count) {
    mpi_status status;
    for (Py_ssize_t k = 0; k < count; k++) {
        int complete, failed = mpi.Request_get_status(handles[k], &complete, &status);
        if (failed || (need == NEED_ANY) == (complete != 0))
            return failed || complete;
    }
    return need == NEED_ALL || count == 0;
}

/* Drives acoll's requests until none is left, or the library won't have to wait. False after Ctrl-C. */
static bool drive_until(enum need need, const mpi_handle *handles, Py_ssize_t count) {
    enum { UNASKED_TURNS = 8 };
    struct waiter waiter = {.polls_mpi = true};
    uint64_t moved = 0, looked = 0;
    bool well = true;
    PyThreadState *thread = requests_are_short() && requests_have_threads() ? NULL : PyEval_SaveThread();
    while (well && requests_in_flight()) {
        if (requests_drive(!requests_have_threads())) {
            waiter.turns = 0;
            moved = 0;
            continue;
        }
        if (need == NEED_NOTHING)
            break;
        if (waiter.turns >= UNASKED_TURNS) {
            thread = thread ? thread : PyEval_SaveThread();
            if (is_met(need, handles, count))
                break;
        }
        if (wait_spins(&waiter, false))
            continue;
        uint64_t now = now_ns();
        moved = moved ? moved : now;
        looked = looked ? looked : now;
        if (now - looked >= LOOK_EVERY) {
            PyEval_RestoreThread(thread);
            well = requests_attend(NULL, true) && !(interrupt_is_pending() && PyErr_CheckSignals());
            thread = PyEval_SaveThread();
            looked = now;
        }
        wait_pause(&waiter, false, now - moved);
    }
    if (thread)
        PyEval_RestoreThread(thread);
    return well;
}

static Py_ssize_t add_handle(mpi_handle *handles, Py_ssize_t count, PyObject *object) {
    if (!PyObject_TypeCheck(object, py.request_type))
        return count; /* mpi4py has the error */
    handles[count] = mpi_read_handle(py.request_handle(object));
    return count + (handles[count] != mpi.is.null_request);
}

static bool drive_for_one(enum need need, PyObject *request) {
    mpi_handle handle;
    return drive_until(need, &handle, add_handle(&handle, 0, request));
}

static bool drive_for_several(enum need need, PyObject *requests) {
    if (need == NEED_NOTHING || !(PyList_Check(requests) || PyTuple_Check(requests)))
        return drive_until(NEED_NOTHING, NULL, 0);
    Py_ssize_t length = Py_SIZE(requests), count = 0;
    mpi_handle *handles = PyMem_Malloc((size_t)length * sizeof *handles);
    for (Py_ssize_t k = 0; handles && k < length; k++)
        count = add_handle(handles, count, (PyList_Check(requests) ? PyList_GetItem : PyTuple_GetItem)(requests, k));
    bool well = drive_until(need, handles, count);
    PyMem_Free(handles);
    return well;
}

/* The library only says that a twin has failed. acoll's own exception says why. */
static void explain(void) {
    PyObject *theirs = take_exception();
    requests_collect();
    PyObject *ours = PyErr_GivenExceptionMatches(theirs, py.mpi_exception) ? requests_take_failure() : NULL;
    raise_exception(ours ? ours : theirs);
    Py_XDECREF(ours);
    Py_DECREF(theirs);
}

/* `self` is NULL for a class method, whose original is bound. */
static PyObject *call(PyObject *original, enum need need, PyObject *self, PyObject *const *args, Py_ssize_t count,
                      PyObject *names) {
    if (requests_in_flight() &&
        !(self ? drive_for_one(need, self) : drive_for_several(need, count ? args[0] : Py_None)))
        return NULL;
    PyObject *result = self ? call_method(original, self, args, count, names)
                            : PyObject_Vectorcall(original, args, (size_t)count, names);
    if (result)
        requests_collect();
    else
        explain();
    return result;
}

// clang-format off
#define EACH_METHOD(X) \
    X(Wait, ALL) X(wait, ALL) X(Test, NOTHING) X(test, NOTHING) X(Get_status, NOTHING) X(get_status, NOTHING)
#define EACH_CLASS_METHOD(X) \
    X(Waitall, ALL) X(waitall, ALL) X(Waitany, ANY) X(waitany, ANY) X(Waitsome, ANY) X(waitsome, ANY) \
    X(Testall, NOTHING) X(testall, NOTHING) X(Testany, NOTHING) X(testany, NOTHING) X(Testsome, NOTHING) \
    X(testsome, NOTHING)
// clang-format on

#define DEFINE(name, need, self)                                                                                       \
    static PyObject *original_##name;                                                                                  \
    static PyObject *method_##name(PyObject *first, PyObject *const *args, Py_ssize_t count, PyObject *names) {        \
        (void)first;                                                                                                   \
        return call(original_##name, NEED_##need, self, args, count, names);                                           \
    }
#define DEFINE_METHOD(name, need) DEFINE(name, need, first)
#define DEFINE_CLASS_METHOD(name, need) DEFINE(name, need, NULL)
EACH_METHOD(DEFINE_METHOD)
EACH_CLASS_METHOD(DEFINE_CLASS_METHOD)

#define METHOD(name, need) {{#name, FAST_WITH_KEYWORDS(method_##name), NULL}, &original_##name},
#define CLASS_METHOD(name, need) {{#name, FAST_WITH_KEYWORDS(method_##name) | METH_CLASS, NULL}, &original_##name},
static struct patch {
    PyMethodDef definition;
    PyObject **original;
} methods[] = {EACH_METHOD(METHOD) EACH_CLASS_METHOD(CLASS_METHOD)};

static PyObject *describe(PyTypeObject *type, struct patch *method) {
    if (!*method->original) {
        if (!(*method->original = PyObject_GetAttrString((PyObject *)type, method->definition.ml_name)))
            return NULL;
        PyObject *text = PyObject_GetAttrString(*method->original, "__doc__"); /* kept for good */
        method->definition.ml_doc = text && PyUnicode_Check(text) ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
        PyErr_Clear();
    }
    return (method->definition.ml_flags & METH_CLASS ? PyDescr_NewClassMethod : PyDescr_NewMethod)(type,
                                                                                                   &method->definition);
}

static PyObject *request_methods(PyObject *module, PyObject *type) {
    (void)module;
    PyObject *found = PyType_Check(type) ? PyDict_New() : PyErr_Format(PyExc_TypeError, "%R is not a class", type);
    for (size_t k = 0; found && k < sizeof methods / sizeof *methods; k++) {
        PyObject *descriptor = describe((PyTypeObject *)type, &methods[k]);
        if (!descriptor || PyDict_SetItemString(found, methods[k].definition.ml_name, descriptor))
            Py_CLEAR(found);
        Py_XDECREF(descriptor);
    }
    return found;
}

PyMethodDef mpi_request_functions[] = {{"request_methods", request_methods, METH_O, NULL}, {NULL, NULL, 0, NULL}};
