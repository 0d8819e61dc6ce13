#include "python/objects/methods.h"

#include "python/entry.h"
#include "python/objects/codec.h"
#include "python/objects/moves.h"
#include "python/objects/pickler.h"
#include "python/objects/reductions.h"
#include "python/observer.h"
#include "python/reach.h"

enum parameter { OBJECT, OP, ROOT, PARAMETERS };

/* From callbacks.start_objects, at the first call. */
static struct {
    bool ready;
    int fast_reduce;
    PyObject *ops; /* by their numbers in a signature */
    struct {
        PyObject *original, *keywords[PARAMETERS];
        struct counter *counter;
    } methods[COLLECTIVES];
} known;

static bool start(void) {
    PyObject *objects = PyObject_CallMethod(py.support, "start_objects", NULL); /* kept for good */
    PyObject *methods, *pickler, *dumps, *loads, *reducers;
    if (!objects || !PyArg_ParseTuple(objects, "OOpOOOO", &methods, &known.ops, &known.fast_reduce, &pickler, &dumps,
                                      &loads, &reducers))
        return false;
    for (int k = 0; k < COLLECTIVES; k++) {
        PyObject *method = PyTuple_GetItem(methods, k), **keywords = known.methods[k].keywords;
        if (!method ||
            (method != Py_None && !PyArg_ParseTuple(method, "O(OOO)n", &known.methods[k].original, &keywords[OBJECT],
                                                    &keywords[OP], &keywords[ROOT], &known.methods[k].counter)))
            return false;
    }
    encode_start(reducers);
    return known.ready = pickler_start(pickler, dumps, loads);
}

static inline bool takes(const struct row *row, enum parameter parameter) {
    return parameter == OBJECT || (parameter == OP ? row->reduces : row_is_rooted(row));
}

/* False if mpi4py would refuse them. */
static inline bool read_values(int collective, PyObject *const *args, Py_ssize_t count, PyObject *names,
                               PyObject **values) {
    const struct row *row = &collective_rows[collective];
    Py_ssize_t used = 0;
    for (int parameter = 0; parameter < PARAMETERS; parameter++) {
        if (!takes(row, parameter))
            continue;
        if (used < count) {
            values[parameter] = args[used++];
            continue;
        }
        for (Py_ssize_t k = 0; names && k < Py_SIZE(names) && !values[parameter]; k++) {
            if (PyUnicode_Compare(PyTuple_GetItem(names, k), known.methods[collective].keywords[parameter]) == 0) {
                values[parameter] = args[count + k];
                used++;
            }
        }
    }
    return values[OBJECT] && used == count + (names ? Py_SIZE(names) : 0);
}

/* -1 unless it is one of the ranks. */
static int read_root(PyObject *root, int size) {
    long value = root ? PyLong_AsLong(root) : 0;
    if (value == -1)
        PyErr_Clear();
    return value >= 0 && value < size ? (int)value : -1;
}

static int op_number(PyObject *op) {
    for (int k = 0; op != Py_None && k < Py_SIZE(known.ops); k++)
        if (op == PyTuple_GetItem(known.ops, k))
            return k;
    return OP_OTHER;
}

static PyObject *serve(struct binding *binding, const char *name, int collective, PyObject *const *values, int root,
                       struct trace *trace) {
    struct session session; /* not cleared, for the size of the workspace */
    memset(&session, 0, offsetof(struct session, workspace));
    workspace_start(&session.workspace);
    session.binding = binding;
    session.name = name;
    session.collective = collective;
    session.root = root;
    session.rank = binding->context->rank;
    session.size = binding->context->size;
    session.op = values[OP] ? values[OP] : py.ops[OP_SUM];
    session.op_number = values[OP] ? op_number(values[OP]) : OP_SUM;
    session.standard = pickler_is_standard();
    Py_INCREF((PyObject *)binding);
    PyObject *result = !collective_rows[collective].reduces ? move_objects(&session, collective, root, values[OBJECT])
                       : known.fast_reduce                  ? reduce_objects(&session, values[OBJECT])
                                                            : reduce_gathered(&session, values[OBJECT]);
    Py_DECREF((PyObject *)binding);
    trace->counter = known.methods[collective].counter;
    trace->bytes = session.bytes;
    if ((result = session_close(&session, result)))
        counter_add(trace->counter, session.transport, session.bytes);
    return result;
}

static inline PyObject *call(const char *name, int collective, PyObject *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *names) {
    PyObject *values[PARAMETERS] = {NULL};
    struct trace trace = {.route = ROUTE_ENGINE, .objects = true};
    struct binding *binding;
    if (!dropin_serves())
        return dropin_pass(name, self, args, count, names);
    if (!state_ready() || !(known.ready || start()))
        return NULL;
    PyObject *original = known.methods[collective].original;
    if (!read_values(collective, args, count, names, values))
        return call_method(original, self, args, count, names);
    bool observed = observer && observer_watches();
    if (!(observed ? observer_find(self, true, &binding) : binding_find(self, true, &binding)))
        return NULL;
    int root = binding ? read_root(values[ROOT], binding->context->size) : -1;
    if (observed && !observer_begin(binding, &trace))
        return NULL;
    if (!binding)
        counter_add(py.library_counters[collective], BY_MPI, 0);
    PyObject *result = root < 0 ? call_method(original, self, args, count, names)
                                : serve(binding, name, collective, values, root, &trace);
    return observed ? observer_end(binding, collective, &trace, result) : result;
}

static PyObject *barrier_method(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count || names || !dropin_serves())
        return dropin_pass("barrier", self, args, count, names);
    return entry_call(&(struct arguments){BARRIER, true, .comm = self});
}

#define EACH_METHOD(X)                                                                                                 \
    X(bcast, BCAST, "obj, root=0", "Give every rank a copy of the root's object.")                                     \
    X(gather, GATHER, "sendobj, root=0", "Give the root a list of all ranks' objects.")                                \
    X(scatter, SCATTER, "sendobj, root=0", "Give rank k the root's item k.")                                           \
    X(allgather, ALLGATHER, "sendobj", "Give every rank a list of all ranks' objects.")                                \
    X(alltoall, ALLTOALL, "sendobj", "Give rank k a list of all ranks' item k.")                                       \
    X(reduce, REDUCE, "sendobj, op=..., root=0", "Combine all ranks' objects on the root.")                            \
    X(allreduce, ALLREDUCE, "sendobj, op=...", "Combine all ranks' objects on every rank.")                            \
    X(scan, SCAN, "sendobj, op=...", "Combine the objects of ranks 0 to k on rank k.")                                 \
    X(exscan, EXSCAN, "sendobj, op=...", "Combine the objects of the ranks below k on rank k.")

#define DEFINE(name, collective, ...)                                                                                  \
    static PyObject *name##_method(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {         \
        return call(#name, collective, self, args, count, names);                                                      \
    }
EACH_METHOD(DEFINE)

#define METHOD(name, collective, parameters, summary)                                                                  \
    {#name, FAST_WITH_KEYWORDS(name##_method), #name "($self, " parameters ")\n--\n\n" summary},

PyMethodDef object_methods[] = {
    EACH_METHOD(METHOD){"barrier", FAST_WITH_KEYWORDS(barrier_method), "barrier($self)\n--\n\nThe same as Barrier."},
    {NULL, NULL, 0, NULL},
};
