#include "python/post.h"

#include "python/entry.h"
#include "python/mpi_requests.h"

/* From here on the poster leaves a call to the progress thread, so that it overlaps with the program. */
enum { SLOW_FROM = 32 << 10 };

/* Takes over the reference. */
static PyObject *submit(struct posted *posted, bool strict) {
    PyObject *result = strict ? mpi_request_for(posted) : Py_NewRef((PyObject *)posted);
    if (result)
        requests_post(posted);
    Py_DECREF((PyObject *)posted);
    return result;
}

/* For a call that has been made. */
static PyObject *complete(struct binding *binding, const struct arguments *arguments, bool strict) {
    struct posted *posted = requests_create(binding, NULL);
    if (!posted)
        return NULL;
    posted->collective = arguments ? arguments->collective : -1;
    posted->request.done = posted->concluded = true;
    if (!strict)
        return (PyObject *)posted;
    PyObject *twin = mpi_request_for(posted);
    if (twin)
        posted->request.completing(&posted->request);
    Py_DECREF((PyObject *)posted);
    return twin;
}

static PyObject *call_now(struct binding *binding, const struct arguments *arguments) {
    PyObject *result = entry_call(arguments);
    Py_XDECREF(result);
    return result ? complete(binding, arguments, arguments->strict) : NULL;
}

static PyObject *ask_python(struct binding *binding, const struct arguments *arguments, bool on_device) {
    PyObject *packed = entry_pack(arguments);
    PyObject *result = packed
                           ? PyObject_CallMethod(py.support, "post", "OOOO", arguments->comm,
                                                 or_none((PyObject *)binding), packed, on_device ? Py_True : Py_False)
                           : NULL;
    Py_XDECREF(packed);
    if (result != Py_None)
        return result;
    Py_DECREF(result);
    return entry_forward(arguments, true);
}

static enum outcome prepare(struct posted *posted, const struct arguments *arguments) {
    const struct context *context = posted->binding->context;
    posted->is_prepared = true;
    enum outcome outcome = arguments_prepare(arguments, context->rank, context->size, &posted->prepared);
    posted->request.call = &posted->prepared.call;
    if (outcome != OUTCOME_OK || posted->prepared.call.op == OP_OTHER)
        return outcome;
    posted->normalises = entry_normalises(arguments, &posted->prepared.call, context);
    posted->request.has_host_step = posted->normalises || buffer_is_copied(&posted->prepared.receive);
    return arguments_detach(&posted->prepared) ? OUTCOME_OK : OUTCOME_ERROR;
}

/* MPI leaves the buffers of calls in flight off limits, but acoll's calls see the results of those before them. */
static bool suits_engine(const struct posted *posted, const struct arguments *arguments) {
    const struct binding *binding = posted->binding;
    return !binding->intercept && mpi.is.threads && !posted->prepared.lacks_counts &&
           posted->prepared.call.op != OP_OTHER &&
           (arguments->strict || !binding->posted || !arguments_copied(&posted->prepared));
}

static PyObject *post_on(struct binding *binding, const struct arguments *arguments) {
    struct posted *posted = requests_create(binding, arguments);
    enum outcome outcome = posted ? prepare(posted, arguments) : OUTCOME_ERROR;
    bool refused = outcome == OUTCOME_ERROR || outcome == OUTCOME_REFUSED;
    bool for_mpi4py = refused ? entry_is_refusal() : outcome == OUTCOME_OK && posted->prepared.call.op == OP_OTHER;
    bool suits = outcome == OUTCOME_OK && suits_engine(posted, arguments);
    if (suits && !arguments->algorithm && binding->state == BINDING_NEW && !binding->busy &&
        !setup_post_if_local(binding)) {
        Py_DECREF((PyObject *)posted);
        return NULL;
    }
    if (suits && (binding->choices || (binding->expected && !arguments->algorithm))) {
        struct question question = entry_question(arguments, &posted->prepared);
        posted->request.tentative = !binding->choices;
        const struct choice *choice = (binding->choices ? binding_choose : binding_choose_early)(binding, &question);
        if (!choice && posted->request.tentative && PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear(); /* rank 0 may have other settings by now, so a task asks again */
        else
            refused = !choice;
        posted->request.choice = choice;
        posted->request.slow = posted->prepared.moved >= SLOW_FROM;
        if (choice && (choice->method != METHOD_LIBRARY || (binding->context->status.network && !arguments->strict)))
            return submit(posted, arguments->strict);
        if ((for_mpi4py = choice && binding->state == BINDING_READY) && arguments->strict)
            counter_add(choice->counter, BY_MPI, posted->prepared.moved);
    }
    Py_XDECREF((PyObject *)posted);
    if (!arguments->strict || !for_mpi4py || (binding->intercept && !refused))
        return refused ? NULL : ask_python(binding, arguments, outcome == OUTCOME_DEVICE);
    PyErr_Clear();
    return entry_forward(arguments, true);
}

static bool may_post(struct binding *binding) {
    requests_collect();
    return !binding->busy || binding->posted || binding_refuse(binding);
}

PyObject *post_call(const struct arguments *arguments) {
    struct binding *binding;
    if (!state_ready() || !binding_look_up(arguments->comm, arguments->strict, &binding))
        return NULL;
    if (arguments->strict && (!binding || binding->context->size == 1 || !mpi.is.threads))
        return entry_forward(arguments, true);
    if (!binding)
        return ask_python(NULL, arguments, false);
    /* Inside a task, the program may go on to wait for the call, which can't be queued behind that. */
    if (binding->context->size == 1 || (binding->posted && queue_is_driven_here(&binding->queue)))
        return call_now(binding, arguments);
    Py_INCREF((PyObject *)binding);
    PyObject *result = may_post(binding) ? post_on(binding, arguments) : NULL;
    Py_DECREF((PyObject *)binding);
    return result;
}

/* Reads (binding, Arguments or None), which each function below starts with. */
static struct posted *create(PyObject *binding, PyObject *packed, struct arguments *arguments) {
    *arguments = (struct arguments){0};
    if (!may_post((struct binding *)binding) || (packed != Py_None && !entry_unpack(binding, packed, arguments)))
        return NULL;
    return requests_create((struct binding *)binding, packed == Py_None ? NULL : arguments);
}

static PyObject *post_task(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *binding, *packed, *action;
    struct arguments arguments;
    if (!PyArg_ParseTuple(args, "O!OO", binding_type, &binding, &packed, &action))
        return NULL;
    if (queue_is_driven_here(&((struct binding *)binding)->queue)) {
        PyObject *result = PyObject_CallNoArgs(action);
        Py_XDECREF(result);
        return result ? complete((struct binding *)binding, NULL, false) : NULL;
    }
    struct posted *posted = create(binding, packed, &arguments);
    if (!posted)
        return NULL;
    posted->request.kind = REQUEST_TASK;
    posted->request.has_host_step = posted->request.slow = true;
    posted->action = Py_NewRef(action);
    return submit(posted, arguments.strict);
}

static bool give_own_context(struct posted *posted, enum request_kind kind) {
    const struct binding *binding = posted->binding;
    struct context *context = context_create(binding->context->rank, binding->context->size);
    if (!context)
        return PyErr_NoMemory();
    context->status.comm = binding->handle;
    posted->request.context = context;
    posted->request.kind = kind;
    return posted->uses_comm = true;
}

static PyObject *post_in_library(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *binding, *packed;
    struct arguments arguments;
    int own_kernels, ordered;
    if (!PyArg_ParseTuple(args, "O!Opp", binding_type, &binding, &packed, &own_kernels, &ordered))
        return NULL;
    struct posted *posted = create(binding, packed, &arguments);
    enum outcome outcome = posted ? prepare(posted, &arguments) : OUTCOME_ERROR;
    if (outcome == OUTCOME_DEVICE ||
        (outcome == OUTCOME_OK && (posted->prepared.lacks_counts || posted->prepared.call.op == OP_OTHER)))
        outcome = REFUSE(TypeError, "the call needs host buffers, its counts and one of acoll's ops");
    if (outcome != OUTCOME_OK || !give_own_context(posted, REQUEST_LIBRARY)) {
        Py_XDECREF((PyObject *)posted);
        return NULL;
    }
    posted->request.context->own_kernels = own_kernels;
    posted->request.ordered = ordered;
    PyThreadState *thread = PyEval_SaveThread();
    request_start_in_library(&posted->request);
    PyEval_RestoreThread(thread);
    return submit(posted, false);
}

static PyObject *adopt_request(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *binding, *packed, *request, *action;
    struct arguments arguments;
    if (!PyArg_ParseTuple(args, "O!OO!O", binding_type, &binding, &packed, py.request_type, &request, &action))
        return NULL;
    struct posted *posted = create(binding, packed, &arguments);
    if (!posted || !give_own_context(posted, REQUEST_ADOPTED)) {
        Py_XDECREF((PyObject *)posted);
        return NULL;
    }
    posted->request.context->library_request = mpi_read_handle(py.request_handle(request));
    mpi_write_handle(py.request_handle(request), mpi.is.null_request);
    posted->request.has_host_step = posted->request.slow = true;
    posted->action = Py_NewRef(action);
    return submit(posted, false);
}

static PyObject *completed(PyObject *module, PyObject *args) {
    (void)module;
    struct binding *binding;
    return PyArg_ParseTuple(args, "O!", binding_type, &binding) ? complete(binding, NULL, false) : NULL;
}

PyMethodDef post_functions[] = {
    {"completed", completed, METH_VARARGS, NULL},
    {"post_task", post_task, METH_VARARGS, NULL},
    {"post_in_library", post_in_library, METH_VARARGS, NULL},
    {"adopt_request", adopt_request, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
