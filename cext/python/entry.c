#include "python/entry.h"

#include "base/copy.h"
#include "engine/dispatch.h"
#include "base/reduce.h"
#include "core/wait.h"
#include "python/binding.h"
#include "python/observer.h"

/* Shorter calls keep the GIL unless they have to wait. */
enum { SUSPEND_FROM = 16 << 10 };

static void *suspend(void) { return PyEval_SaveThread(); }

static bool attend(struct context *context, bool warn) {
    binding_resume(context);
    bool well = PyErr_CheckSignals() == 0;
    if (well && warn) {
        PyObject *result = PyObject_CallMethod(context->owner, "warn_of_wait", NULL);
        well = result;
        Py_XDECREF(result);
    }
    wait_suspend(context);
    return well;
}

void entry_start(void) { hooks = (struct hooks){suspend, attend}; }

static PyObject *or_none(PyObject *object) { return object ? object : Py_None; }

/* Calls support.<function>(first, Arguments(...)). */
static PyObject *hand_over(const char *function, PyObject *first, const struct arguments *arguments) {
    PyObject *packed = PyObject_CallMethod(py.support, "pack", "iOOOOOO", arguments->collective,
                                           or_none(arguments->sbuf), or_none(arguments->rbuf),
                                           arguments->op ? arguments->op : py.ops[OP_SUM], or_none(arguments->root),
                                           or_none(arguments->algorithm), arguments->strict ? Py_True : Py_False);
    if (!packed)
        return NULL;
    Py_INCREF(first);
    PyObject *result = function ? PyObject_CallMethod(py.support, function, "OO", first, packed)
                                : PyObject_CallFunctionObjArgs(first, packed, NULL);
    Py_DECREF(first);
    Py_DECREF(packed);
    return result;
}

/* A late peer may still read or write the buffers of a failed call, so they are never released. */
static void abandon(const struct arguments *arguments, struct prepared *prepared) {
    Py_XINCREF(arguments->sbuf);
    Py_XINCREF(arguments->rbuf);
    buffer_init(&prepared->send, NULL, 0);
    buffer_init(&prepared->receive, NULL, 0);
}

/* NumPy's logical reductions give 0 or 1 even of one operand; MPI's copy it. */
static void normalise_alone(const struct call *call) {
    if (call->op >= OP_LAND && call->op <= OP_LXOR)
        reduce_pair(call->output, call->output, call->output, call->bytes / element_bytes[call->element], call->element,
                    OP_LOR);
}

static inline bool run(struct binding *binding, const struct arguments *arguments, struct prepared *prepared,
                       struct trace *trace) {
    struct context *context = binding->context;
    const struct call *call = &prepared->call;
    struct choice *choice = binding_choose(binding, prepared, arguments->algorithm);
    bool is_long = prepared->moved >= SUSPEND_FROM || is_pairwise(call->collective);
    if (!choice)
        return false;
    if (prepared->moved >= SUSPEND_FROM && !binding->shared)
        wait_suspend(context);
    bool done = (call->op == OP_OTHER ? dispatch_announce : dispatch)(context, call, choice);
    if (is_long)
        copy_fence();
    binding_resume(context);
    if (!done) {
        abandon(arguments, prepared);
        return binding_raise(binding);
    }
    if (is_long)
        context_trim(context);
    if (context->size == 1 && !arguments->strict)
        normalise_alone(call);
    trace->tally = choice->tally;
    trace->bytes = prepared->moved;
    choice->tally->calls[context->transport]++;
    choice->tally->bytes[context->transport] += prepared->moved;
    return call->op == OP_OTHER || buffer_finish(&prepared->receive);
}

static bool is_refusal(void) {
    return PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
           PyErr_ExceptionMatches(PyExc_BufferError);
}

/* Tells the other ranks that this one leaves its call to the library, so that those who don't get an error and not a
 * hang. The refusal that is pending becomes the cause of that error. */
static bool announce_refused(struct binding *binding, const struct arguments *arguments, struct prepared *prepared,
                             struct trace *trace) {
    PyObject *kind, *refusal, *error, *traceback;
    PyErr_Fetch(&kind, &refusal, &traceback);
    PyErr_NormalizeException(&kind, &refusal, &traceback);
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    prepared->call = (struct call){.collective = arguments->collective, .element = TYPE_OTHER, .op = OP_OTHER};
    if (run(binding, arguments, prepared, trace)) {
        Py_XDECREF(refusal);
        return true;
    }
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    PyException_SetCause(error, refusal);
    PyErr_Restore(kind, error, traceback);
    return false;
}

/* Releasing a buffer may run its owner's Python code, which must not find an exception pending. */
static void close_after_error(struct prepared *prepared) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    arguments_close(prepared);
    PyErr_Restore(kind, error, traceback);
}

static inline PyObject *make_call(struct binding *binding, const struct arguments *arguments, struct trace *trace) {
    struct prepared prepared;
    if (!binding_enter(binding))
        return NULL;
    enum outcome outcome = arguments_prepare(arguments, binding->context->rank, binding->context->size, &prepared);
    bool done = outcome == OUTCOME_OK ? run(binding, arguments, &prepared, trace)
                                      : outcome == OUTCOME_REFUSED && arguments->strict &&
                                            announce_refused(binding, arguments, &prepared, trace);
    if (done)
        arguments_close(&prepared);
    else
        close_after_error(&prepared);
    binding_exit(binding);

    if (done && prepared.call.op != OP_OTHER)
        Py_RETURN_NONE;
    trace->route = outcome == OUTCOME_OK ? ROUTE_OP : outcome == OUTCOME_DEVICE ? ROUTE_DEVICE : ROUTE_BUFFERS;
    if (outcome == OUTCOME_DEVICE)
        return hand_over("on_device", arguments->comm, arguments);
    if (outcome == OUTCOME_ERROR && arguments->strict && is_refusal())
        PyErr_Clear(); /* mpi4py has its own exception, or accepts it */
    else if (!done)
        return NULL;
    return hand_over("forward", arguments->comm, arguments);
}

PyObject *entry_call(const struct arguments *arguments) {
    struct binding *binding;
    struct trace trace = {.route = ROUTE_ENGINE};
    if (!state_ready())
        return NULL;
    bool observed = observer && observer_watches();
    if (!(observed ? observer_find(arguments->comm, &binding) : binding_find(arguments->comm, &binding)))
        return NULL;
    if (binding && binding->intercept && !PyCapsule_CheckExact(arguments->comm))
        return hand_over(NULL, binding->intercept, arguments);
    if (observed && !observer_begin(binding, &trace))
        return NULL;
    PyObject *result =
        binding ? make_call(binding, arguments, &trace) : hand_over("forward", arguments->comm, arguments);
    return observed ? observer_end(binding, arguments->collective, &trace, result) : result;
}
