#include "python/calls/signatures.h"

#include "python/calls/entry.h"
#include "python/calls/forward.h"
#include "python/calls/requests.h"

enum parameter { COMM, SBUF, RBUF, BUF, COUNTS, OP, ROOT, ALGORITHM, PARAMETERS };

/* acoll's names, then mpi4py's. */
static const char *const spellings[2][PARAMETERS] = {
    {"comm", "sbuf", "rbuf", "buf", "counts", "op", "root", "algorithm"},
    {"", "sendbuf", "recvbuf", "buf", "recvcounts", "op", "root", ""},
};
static PyObject *keywords[2][PARAMETERS];

/* Positional parameters come in the order of the enum, and those before COUNTS are required. */
static inline bool has(const struct row *row, enum parameter parameter) {
    bool two_buffers = row->input != SHAPE_NONE && row->in_place != IN_PLACE_ALWAYS;
    return (bool[PARAMETERS]){[COMM] = true,
                              [SBUF] = two_buffers,
                              [RBUF] = two_buffers,
                              [BUF] = row->in_place == IN_PLACE_ALWAYS,
                              [COUNTS] = row->input == SHAPE_SLICES,
                              [OP] = row->reduces,
                              [ROOT] = row_is_rooted(row),
                              [ALGORITHM] = row->flow != FLOW_NEIGHBORS}[parameter];
}

static int find_keyword(const struct row *row, bool as_mpi, PyObject *name) {
    for (int by_text = 0; by_text < 2; by_text++) /* nearly always, the name is interned too */
        for (int k = as_mpi; k < PARAMETERS - as_mpi; k++)
            if ((by_text ? PyUnicode_Compare(keywords[as_mpi][k], name) == 0 : keywords[as_mpi][k] == name) &&
                has(row, k))
                return k;
    return -1;
}

static bool read_keywords(const char *function, const struct row *row, bool as_mpi, PyObject *const *args,
                          PyObject *names, PyObject **values) {
    for (Py_ssize_t k = 0; k < Py_SIZE(names); k++) {
        PyObject *name = PyTuple_GetItem(names, k);
        int parameter = find_keyword(row, as_mpi, name);
        if (parameter < 0)
            return REFUSE(TypeError, "%s() got an unexpected keyword argument %R", function, name);
        if (values[parameter])
            return REFUSE(TypeError, "%s() got multiple values for argument %R", function, name);
        values[parameter] = args[k];
    }
    if (values[ALGORITHM] == Py_None)
        values[ALGORITHM] = NULL;
    return !values[ALGORITHM] || PyUnicode_Check(values[ALGORITHM]) ||
           REFUSE(TypeError, "algorithm must be a name or None, not %R", Py_TYPE(values[ALGORITHM]));
}

#define INLINE static inline __attribute__((always_inline))

/* `values[COMM]` is set for a method. */
INLINE bool read_values(const char *function, const struct row *row, PyObject *const *args, Py_ssize_t count,
                        PyObject *names, PyObject **values) {
    bool as_mpi = values[COMM];
    Py_ssize_t taken = 0;
#pragma GCC unroll 8
    for (int k = as_mpi; k < ALGORITHM; k++)
        if (has(row, k) && taken++ < count)
            values[k] = args[taken - 1];
    if (count > taken)
        return REFUSE(TypeError, "%s() takes at most %zd positional arguments (%zd given)", function, taken, count);
    if (names && !read_keywords(function, row, as_mpi, args + count, names, values))
        return false;
#pragma GCC unroll 8
    for (int k = 0; k < COUNTS; k++)
        if (has(row, k) && !values[k])
            return REFUSE(TypeError, "%s() is missing its argument %R", function, keywords[as_mpi][k]);
    return !as_mpi || values[ROOT] != Py_None || REFUSE(TypeError, "root must be an integer, not None");
}

INLINE PyObject *call(int collective, bool nonblocking, PyObject *const *values, bool as_mpi) {
    struct given given = {collective,
                          as_mpi,
                          values[COMM],
                          values[SBUF],
                          values[BUF] ? values[BUF] : values[RBUF],
                          !as_mpi && values[OP] == Py_None ? NULL : values[OP],
                          values[ROOT],
                          values[ALGORITHM],
                          values[COUNTS] == Py_None ? NULL : values[COUNTS]};
    return entry_call(&given, nonblocking);
}

/* mpi4py has its own words for a wrong call. */
INLINE PyObject *call_method(int collective, bool nonblocking, const struct invocation *in) {
    PyObject *values[PARAMETERS] = {*in->args};
    if (is_mpi_comm(*in->args) &&
        read_values("", &collective_rows[collective], in->args + 1, in->count - 1, in->names, values))
        return call(collective, nonblocking, values, true);
    PyErr_Clear();
    return forward_method(ROUTE_ENGINE, in);
}

#define DEFINE_FUNCTION(name, collective, nonblocking)                                                                 \
    static PyObject *name##_function(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {     \
        PyObject *values[PARAMETERS] = {NULL};                                                                         \
        (void)module;                                                                                                  \
        return read_values(#name, &collective_rows[collective], args, count, names, values)                            \
                   ? call(collective, nonblocking, values, false)                                                      \
                   : NULL;                                                                                             \
    }
#define DEFINE(collective, function, ...)                                                                              \
    DEFINE_FUNCTION(function, collective, false)                                                                       \
    DEFINE_FUNCTION(i##function, collective, true)                                                                     \
    static PyObject *function##_method(const struct invocation *in, int nonblocking) {                                 \
        return call_method(collective, nonblocking, in);                                                               \
    }
EACH_SIGNATURE(DEFINE)

/* The engine's requests are the library's too, so this only sees to their exceptions and their buffers. */
static PyObject *complete(const struct invocation *in, int unused) {
    (void)unused;
    PyObject *result = forward_method(ROUTE_ENGINE, in);
    if (result)
        requests_collect();
    return result;
}

static PyObject *by_engine(const struct invocation *in, int unused) {
    return (void)unused, forward_method(ROUTE_ENGINE, in);
}

const struct replacement request_method = {"", complete, 0};

#define METHODS(collective, function, method, ...)                                                                     \
    {#method, function##_method, false}, {"I" #function, function##_method, true}, {#method "_init", by_engine, 0},
const struct replacement collective_methods[] = {EACH_SIGNATURE(METHODS){"barrier", barrier_method, false},
                                                 {NULL, NULL, 0}};

#define FUNCTIONS(collective, function, method, own, summary)                                                          \
    {#function, FAST_WITH_KEYWORDS(function##_function),                                                               \
     #function "(comm" own ")\n--\n\n" summary "\n\nThe arguments are those of mpi4py's " #method                      \
               ", and an op is MPI.SUM by default. An `algorithm` is one of acoll.algorithms()."},                     \
        {"i" #function, FAST_WITH_KEYWORDS(i##function##_function),                                                    \
         "i" #function "(comm" own ")\n--\n\nStart acoll." #function                                                   \
         ". Leave the buffers alone until the request's `test` or `wait` finds it complete."},

static PyObject *replay(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *comm, *packed;
    struct given given;
    int nonblocking = false;
    bool read = PyArg_ParseTuple(args, "OO|p", &comm, &packed, &nonblocking) && given_unpack(comm, packed, &given);
    return read ? entry_call(&given, nonblocking) : NULL;
}

static PyMethodDef functions[] = {EACH_SIGNATURE(FUNCTIONS){"replay", replay, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

bool signatures_start(PyObject *module) {
    for (int as_mpi = 0; as_mpi < 2; as_mpi++)
        for (int k = 0; k < PARAMETERS; k++)
            if (!(keywords[as_mpi][k] = PyUnicode_InternFromString(spellings[as_mpi][k])))
                return false;
    return !PyModule_AddFunctions(module, functions);
}
