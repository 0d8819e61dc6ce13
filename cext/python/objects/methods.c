#include "python/objects/methods.h"

#include "engine/collective.h"
#include "python/calls/communicators.h"
#include "python/calls/forward.h"
#include "python/objects/codec.h"
#include "python/objects/moves.h"
#include "python/objects/pickler.h"
#include "python/objects/reductions.h"
#include "python/state/hooks.h"

enum parameter { OBJECT, OP, ROOT, PARAMETERS };

static struct {
    bool ready;
    int fast_reduce;
    PyObject *ops; /* by their numbers in a signature */
    struct counter *counters[COLLECTIVES];
} known;

bool objects_start(void) {
    PyObject *objects = known.ready ? NULL : call_back("pickling_objects", "()"); /* kept for good */
    PyObject *pickler, *dumps, *loads, *reducers;
    if (!objects ||
        !PyArg_ParseTuple(objects, "OpOOOO", &known.ops, &known.fast_reduce, &pickler, &dumps, &loads, &reducers))
        return known.ready;
    for (int k = 0; k < COLLECTIVES; k++)
        if (!(known.counters[k] = counter_for(k, "objects")))
            return PyErr_NoMemory();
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
    const char *const keywords[] = {collective == BCAST ? "obj" : "sendobj", "op", "root"};
    Py_ssize_t used = 0;
    for (int parameter = 0; parameter < PARAMETERS; parameter++) {
        if (!takes(row, parameter))
            continue;
        if (used < count) {
            values[parameter] = args[used++];
            continue;
        }
        for (Py_ssize_t k = 0; names && k < Py_SIZE(names) && !values[parameter]; k++) {
            if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, k), keywords[parameter]) == 0) {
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

static PyObject *serve(struct communicator *communicator, int collective, PyObject *const *values, int root) {
    struct session session; /* not cleared, for the size of the workspace */
    memset(&session, 0, offsetof(struct session, workspace));
    workspace_start(&session.workspace);
    session.communicator = communicator;
    session.context = &communicator->context;
    session.collective = collective;
    session.root = root;
    session.rank = session.context->rank;
    session.size = session.context->size;
    session.op = values[OP] ? values[OP] : py.ops[OP_SUM];
    session.op_number = values[OP] ? op_number(values[OP]) : OP_SUM;
    session.standard = pickler_is_standard();
    PyObject *result = !collective_rows[collective].reduces ? move_objects(&session, collective, root, values[OBJECT])
                       : known.fast_reduce                  ? reduce_objects(&session, values[OBJECT])
                                                            : reduce_gathered(&session, values[OBJECT]);
    if ((result = session_close(&session, result)))
        counter_add(known.counters[collective], session.transport, session.bytes);
    if (result && collective_observer) {
        PyThreadState *thread = engine_enter(false);
        collective_observer(communicator, &(struct prepared){.moved = session.bytes},
                            &(struct choice){METHOD_SHM, .counter = known.counters[collective]}, OUTCOME_DONE);
        engine_exit(thread);
    }
    return result;
}

/* Threads take turns, as under mpi4py's lock. The first call sets the communicator up, which shows who else is in it.
 */
static enum outcome begin(struct communicator *communicator) {
    if (communicator->standing != STANDING_NEW && !pthread_mutex_trylock(&communicator->turn))
        return OUTCOME_DONE;
    PyThreadState *thread = engine_enter(false);
    pthread_mutex_lock(&communicator->turn);
    enum outcome outcome = collective_enter(communicator);
    if (outcome == OUTCOME_DONE)
        communicator_exit(communicator);
    engine_exit(thread);
    return outcome;
}

static PyObject *call(const struct invocation *in, int collective) {
    PyObject *values[PARAMETERS] = {NULL}, *result = NULL;
    struct communicator *communicator = NULL;
    if (is_mpi_comm(*in->args) && read_values(collective, in->args + 1, in->count - 1, in->names, values) &&
        (mpi.running || engine_start()) && !communicator_in(*in->args, true, &communicator))
        return NULL;
    int root = communicator ? read_root(values[ROOT], communicator->context.size) : -1;
    if (root < 0)
        return forward_method(ROUTE_ENGINE, in);
    communicator_reference(communicator);
    enum outcome outcome = begin(communicator);
    if (outcome == OUTCOME_ERROR)
        raise_error(error_latest());
    else if (outcome == OUTCOME_DONE && communicator->has_python)
        result = serve(communicator, collective, values, root);
    else
        result = forward_method(ROUTE_ENGINE, in);
    pthread_mutex_unlock(&communicator->turn);
    communicator_unreference(communicator);
    return result;
}

const struct replacement object_methods[] = {
    {"bcast", call, BCAST},         {"gather", call, GATHER},
    {"scatter", call, SCATTER},     {"allgather", call, ALLGATHER},
    {"alltoall", call, ALLTOALL},   {"reduce", call, REDUCE},
    {"allreduce", call, ALLREDUCE}, {"scan", call, SCAN},
    {"exscan", call, EXSCAN},       {NULL, NULL, 0},
};
