#include "python/entry.h"

#include "base/hot.h"
#include "base/reduce.h"
#include "core/wait.h"
#include "engine/dispatch.h"
#include "python/observer.h"

static void *suspend(void) { return PyEval_SaveThread(); }

static bool attend(struct context *context, bool warn) {
    struct binding *binding = context->owner;
    binding_resume(context);
    bool well =
        (binding->strict && !warn && !interrupt_is_pending()) || binding_check_signals(binding, binding->strict);
    if (well && warn) {
        PyObject *owner = binding_owner(binding), *strict = binding->strict ? Py_True : Py_False;
        PyObject *result = owner ? PyObject_CallMethod(py.support, "warn_of_wait", "OO", owner, strict) : NULL;
        well = result;
        Py_XDECREF(result);
    }
    wait_suspend(context);
    return well;
}

void entry_start(void) {
    hooks.suspend = suspend;
    hooks.attend = attend;
}

PyObject *entry_pack(const struct arguments *arguments) {
    return PyObject_CallMethod(py.support, "pack", "iOOOOOOO", arguments->collective, or_none(arguments->sbuf),
                               or_none(arguments->rbuf), arguments->op ? arguments->op : py.ops[OP_SUM],
                               or_none(arguments->root), or_none(arguments->algorithm),
                               arguments->strict ? Py_True : Py_False, or_none(arguments->counts));
}

bool entry_unpack(PyObject *comm, PyObject *packed, struct arguments *a) {
    int strict;
    if (!PyArg_Parse(packed, "(iOOOOOpO)", &a->collective, &a->sbuf, &a->rbuf, &a->op, &a->root, &a->algorithm, &strict,
                     &a->counts))
        return false;
    if (a->collective < 0 || a->collective >= COLLECTIVES ||
        (a->algorithm != Py_None && !PyUnicode_Check(a->algorithm)))
        return REFUSE(TypeError, "these are not the arguments of a collective");
    a->comm = comm;
    a->strict = strict;
    a->algorithm = a->algorithm == Py_None ? NULL : a->algorithm;
    a->op = a->op == Py_None ? NULL : a->op;
    a->counts = a->counts == Py_None ? NULL : a->counts;
    return true;
}

/* Calls callbacks.<function>(first, Arguments(...)), or with no function `first` itself. */
static PyObject *hand_over(const char *function, PyObject *first, const struct arguments *arguments) {
    Py_INCREF(first);
    PyObject *packed = entry_pack(arguments);
    PyObject *result = !packed    ? NULL
                       : function ? PyObject_CallMethod(py.support, function, "OO", first, packed)
                                  : PyObject_CallFunctionObjArgs(first, packed, NULL);
    Py_DECREF(first);
    Py_XDECREF(packed);
    return result;
}

PyObject *entry_forward(const struct arguments *arguments, bool nonblocking) {
    const struct row *row = &collective_rows[arguments->collective];
    PyObject *values[6] = {arguments->comm};
    size_t count = 1;
    if (row->in_place != IN_PLACE_NEVER && row->in_place != IN_PLACE_ALWAYS)
        values[count++] = arguments->sbuf;
    if (row->in_place != IN_PLACE_NEVER)
        values[count++] = arguments->rbuf;
    if (row->input == SHAPE_SLICES)
        values[count++] = or_none(arguments->counts);
    if (row->reduces)
        values[count++] = arguments->op ? arguments->op : py.ops[OP_SUM];
    if (row_is_rooted(row) && arguments->root)
        values[count++] = arguments->root;
    return PyObject_Vectorcall(py.methods[nonblocking][arguments->collective], values, count, NULL);
}

static bool is_on_host(PyObject *buffer) {
    if (buffer && (PyList_CheckExact(buffer) || PyTuple_CheckExact(buffer)) && Py_SIZE(buffer))
        buffer = (PyList_CheckExact(buffer) ? PyList_GetItem : PyTuple_GetItem)(buffer, 0);
    return !buffer || buffer == Py_None || buffer == py.in_place || PyArray_Check(buffer);
}

static PyObject *forward(const struct arguments *arguments, bool counts) {
    if (!arguments->strict || Py_IS_TYPE(arguments->comm, binding_type) || !is_on_host(arguments->sbuf) ||
        !is_on_host(arguments->rbuf))
        return hand_over("forward", arguments->comm, arguments);
    if (counts)
        counter_add(py.library_counters[arguments->collective], BY_MPI, 0);
    return entry_forward(arguments, false);
}

/* A late peer may still read or write the buffers of a failed call, so they are never released. */
static void abandon(const struct arguments *arguments, struct prepared *prepared) {
    Py_XINCREF(arguments->sbuf);
    Py_XINCREF(arguments->rbuf);
    buffer_init(&prepared->send, NULL, 0);
    buffer_init(&prepared->receive, NULL, 0);
}

void entry_normalise(const struct call *call, int rank) {
    struct region result = call_received(call, rank, 0);
    reduce_pair(result.start, result.start, result.start, result.bytes / element_bytes[call->element], call->element,
                OP_LOR);
}

inline struct choice *entry_run(struct binding *binding, const struct call *call, const struct question *question,
                                size_t moved) {
    struct context *context = binding->context;
    struct choice *choice = binding_choose(binding, question);
    if (!choice)
        return NULL;
    if (moved >= SUSPEND_FROM && !binding->shared)
        wait_suspend(context);
    bool done = (call->op == OP_OTHER ? dispatch_announce : dispatch)(context, call, choice);
    binding_resume(context);
    return done || binding_raise(binding) ? choice : NULL;
}

static bool gather_counts(struct binding *binding, struct prepared *prepared) {
    int size = binding->context->size;
    size_t *sizes = PyMem_Malloc((size_t)size * sizeof *sizes);
    if (!sizes)
        return PyErr_NoMemory();
    sizes[binding->context->rank] = prepared->call.own_bytes;
    struct call call = {ALLGATHER, TYPE_OTHER, .bytes = sizeof *sizes, .input = (char *)&sizes[binding->context->rank],
                        .output = (char *)sizes};
    if (!entry_run(binding, &call, &(struct question){ALLGATHER, TYPE_OTHER, .nbytes = sizeof *sizes}, 0))
        return false; /* a late peer may still write there */
    bool done = arguments_take_counts(prepared, sizes, size);
    PyMem_Free(sizes);
    return done;
}

static inline bool run(struct binding *binding, const struct arguments *arguments, struct prepared *prepared,
                       struct trace *trace) {
    struct context *context = binding->context;
    const struct call *call = &prepared->call;
    struct question question = entry_question(arguments, prepared);
    struct choice *choice = entry_run(binding, call, &question, prepared->moved);
    if (!choice) {
        if (context->status.failure.fault)
            abandon(arguments, prepared);
        return false;
    }
    if (entry_normalises(arguments, call, context))
        entry_normalise(call, context->rank);
    trace->counter = choice->counter;
    trace->bytes = prepared->moved;
    counter_add(choice->counter, context->transport, prepared->moved);
    return call->op == OP_OTHER || buffer_finish(&prepared->receive);
}

bool entry_is_refusal(void) {
    return PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
           PyErr_ExceptionMatches(PyExc_BufferError);
}

/* Tells the other ranks that this one leaves its call to the library, so that those who don't get an error and not a
 * hang. The refusal that is pending becomes the cause of that error. */
static bool announce_refused(struct binding *binding, const struct arguments *arguments, struct prepared *prepared,
                             struct trace *trace) {
    PyObject *refusal = take_exception();
    const struct call *call = &prepared->call;
    prepared->call = (struct call){call->collective, TYPE_OTHER, OP_OTHER, call->root, .bytes = call->bytes};
    if (run(binding, arguments, prepared, trace)) {
        Py_DECREF(refusal);
        return true;
    }
    PyObject *error = take_exception();
    PyException_SetCause(error, refusal);
    raise_exception(error);
    Py_DECREF(error);
    return false;
}

HOT static inline PyObject *make_call(struct binding *binding, const struct arguments *arguments, struct trace *trace) {
    struct prepared prepared;
    if (!binding_enter(binding, arguments->strict))
        return NULL;
    enum outcome outcome = arguments_prepare(arguments, binding->context->rank, binding->context->size, &prepared);
    bool done =
        outcome == OUTCOME_OK
            ? (!prepared.lacks_counts || gather_counts(binding, &prepared)) && run(binding, arguments, &prepared, trace)
            : outcome == OUTCOME_REFUSED && arguments->strict && announce_refused(binding, arguments, &prepared, trace);
    if (done)
        arguments_close(&prepared);
    else
        arguments_close_after_error(&prepared);
    binding_exit(binding);

    if (done && prepared.call.op != OP_OTHER)
        Py_RETURN_NONE;
    trace->route = outcome == OUTCOME_OK ? ROUTE_OP : outcome == OUTCOME_DEVICE ? ROUTE_DEVICE : ROUTE_BUFFERS;
    if (outcome == OUTCOME_DEVICE)
        return hand_over("on_device", arguments->comm, arguments);
    if (outcome == OUTCOME_ERROR && arguments->strict && entry_is_refusal())
        PyErr_Clear(); /* mpi4py has its own exception, or accepts it */
    else if (!done)
        return NULL;
    return forward(arguments, false);
}

HOT PyObject *entry_call(const struct arguments *arguments) {
    struct binding *binding;
    struct trace trace = {.route = ROUTE_ENGINE};
    if (!state_ready())
        return NULL;
    bool observed = observer && observer_watches();
    if (!(observed ? observer_find(arguments->comm, arguments->strict, &binding)
                   : binding_find(arguments->comm, arguments->strict, &binding)))
        return NULL;
    if (binding && binding->intercept && arguments->comm != (PyObject *)binding)
        return hand_over(NULL, binding->intercept, arguments);
    if (observed && !observer_begin(binding, &trace))
        return NULL;
    PyObject *result = binding ? make_call(binding, arguments, &trace) : forward(arguments, true);
    return observed ? observer_end(binding, arguments->collective, &trace, result) : result;
}
