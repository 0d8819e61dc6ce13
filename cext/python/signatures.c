#include "python/signatures.h"

#include "python/entry.h"
#include "python/objects/methods.h"
#include "python/observer.h"
#include "python/post.h"
#include "python/reach.h"

enum parameter { COMM, SBUF, RBUF, BUF, COUNTS, OP, ROOT, ALGORITHM, PARAMETERS };

/* acoll's names, then mpi4py's. */
static const char *const spellings[2][PARAMETERS] = {
    {"comm", "sbuf", "rbuf", "buf", "counts", "op", "root", "algorithm"},
    {"", "sendbuf", "recvbuf", "buf", "recvcounts", "op", "root", ""},
};
static PyObject *keywords[2][PARAMETERS];

/* Positional parameters come in the order of the enum, and those before COUNTS are required. */
static inline bool has(const struct row *row, enum parameter parameter) {
    bool two_buffers = row->in_place != IN_PLACE_NEVER && row->in_place != IN_PLACE_ALWAYS;
    return (bool[PARAMETERS]){[COMM] = true,
                              [SBUF] = two_buffers,
                              [RBUF] = two_buffers,
                              [BUF] = row->in_place == IN_PLACE_ALWAYS,
                              [COUNTS] = row->input == SHAPE_SLICES,
                              [OP] = row->reduces,
                              [ROOT] = row_is_rooted(row),
                              [ALGORITHM] = true}[parameter];
}

static int find_keyword(const struct row *row, bool strict, PyObject *name) {
    for (int by_text = 0; by_text < 2; by_text++) /* nearly always, the name is interned too */
        for (int k = strict; k < PARAMETERS - strict; k++)
            if ((by_text ? PyUnicode_Compare(keywords[strict][k], name) == 0 : keywords[strict][k] == name) &&
                has(row, k))
                return k;
    return -1;
}

static bool read_keywords(const char *function, const struct row *row, bool strict, PyObject *const *args,
                          PyObject *names, PyObject **values) {
    for (Py_ssize_t k = 0; k < Py_SIZE(names); k++) {
        PyObject *name = PyTuple_GetItem(names, k);
        int parameter = find_keyword(row, strict, name);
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
    bool strict = values[COMM];
    Py_ssize_t taken = 0;
#pragma GCC unroll 8
    for (int k = strict; k < ALGORITHM; k++)
        if (has(row, k) && taken++ < count)
            values[k] = args[taken - 1];
    if (count > taken)
        return REFUSE(TypeError, "%s() takes at most %zd positional arguments (%zd given)", function, taken, count);
    if (names && !read_keywords(function, row, strict, args + count, names, values))
        return false;
#pragma GCC unroll 8
    for (int k = 0; k < COUNTS; k++)
        if (has(row, k) && !values[k])
            return REFUSE(TypeError, "%s() is missing its argument %R", function, keywords[strict][k]);
    return !strict || values[ROOT] != Py_None || REFUSE(TypeError, "root must be an integer, not None");
}

/* mpi4py has its own words for a wrong call of a method. */
static PyObject *refuse_as_mpi4py(PyObject *const *method, PyObject *self, PyObject *const *args, Py_ssize_t count,
                                  PyObject *names) {
    PyErr_Clear();
    return state_ready() ? call_method(*method, self, args, count, names) : NULL;
}

/* `self` is the communicator of a method, and NULL for a function. */
INLINE PyObject *call(const char *function, int collective, bool nonblocking, PyObject *self, PyObject *const *args,
                      Py_ssize_t count, PyObject *names) {
    if (self && !dropin_serves())
        return dropin_pass(function, self, args, count, names);
    PyObject *values[PARAMETERS] = {self};
    if (!read_values(function, &collective_rows[collective], args, count, names, values))
        return self ? refuse_as_mpi4py(&py.methods[nonblocking][collective], self, args, count, names) : NULL;
    struct arguments arguments = {collective,
                                  self,
                                  values[COMM],
                                  values[SBUF],
                                  values[BUF] ? values[BUF] : values[RBUF],
                                  !self && values[OP] == Py_None ? NULL : values[OP],
                                  values[ROOT],
                                  values[ALGORITHM],
                                  values[COUNTS] == Py_None ? NULL : values[COUNTS]};
    return nonblocking ? post_call(&arguments) : entry_call(&arguments);
}

#define DEFINE_ONE(name, text, collective, nonblocking, self)                                                          \
    static PyObject *name(PyObject *first, PyObject *const *args, Py_ssize_t count, PyObject *names) {                 \
        (void)first;                                                                                                   \
        return call(text, collective, nonblocking, self, args, count, names);                                          \
    }
#define DEFINE(collective, function, method, ...)                                                                      \
    DEFINE_ONE(function##_function, #function, collective, false, NULL)                                                \
    DEFINE_ONE(function##_method, #method, collective, false, first)                                                   \
    DEFINE_ONE(i##function##_function, "i" #function, collective, true, NULL)                                          \
    DEFINE_ONE(i##function##_method, "I" #function, collective, true, first)
EACH_SIGNATURE(DEFINE)

#define METHODS(collective, function, method, own, theirs, summary)                                                    \
    {#method, FAST_WITH_KEYWORDS(function##_method), #method "($self" theirs ")\n--\n\n" summary},                     \
        {"I" #function, FAST_WITH_KEYWORDS(i##function##_method),                                                      \
         "I" #function "($self" theirs ")\n--\n\nStart " #method "."},
#define FUNCTIONS(collective, function, method, own, theirs, summary)                                                  \
    {#function, FAST_WITH_KEYWORDS(function##_function),                                                               \
     #function "(comm" own ", *, algorithm=None)\n--\n\n" summary "\n\nThe arguments are those of mpi4py's " #method   \
               ", and an op is MPI.SUM by default. `algorithm` forces one of acoll.algorithms(\"" #function "\")."},   \
        {"i" #function, FAST_WITH_KEYWORDS(i##function##_function),                                                    \
         "i" #function "(comm" own ", *, algorithm=None)\n--\n\nStart acoll." #function                                \
         ". Leave the buffers alone until the request's `test` or `wait` finds it complete."},

static PyMethodDef methods[] = {EACH_SIGNATURE(METHODS){NULL, NULL, 0, NULL}};

static bool add_methods(PyObject *found, PyObject *type, PyMethodDef *definitions) {
    for (; definitions->ml_name; definitions++) {
        PyObject *method = PyDescr_NewMethod((PyTypeObject *)type, definitions);
        int failed = !method || PyDict_SetItemString(found, definitions->ml_name, method);
        Py_XDECREF(method);
        if (failed)
            return false;
    }
    return true;
}

static PyObject *methods_for(PyObject *module, PyObject *type) {
    (void)module;
    PyObject *found = PyType_Check(type) ? PyDict_New() : PyErr_Format(PyExc_TypeError, "%R is not a class", type);
    if (found && !(add_methods(found, type, methods) && add_methods(found, type, object_methods)))
        Py_CLEAR(found);
    return found;
}

static PyObject *replay(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *comm, *packed;
    struct arguments arguments;
    return PyArg_ParseTuple(args, "OO", &comm, &packed) && entry_unpack(comm, packed, &arguments)
               ? entry_call(&arguments)
               : NULL;
}

static PyMethodDef functions[] = {
    EACH_SIGNATURE(FUNCTIONS){"methods_for", methods_for, METH_O, NULL},
    {"replay", replay, METH_VARARGS, NULL},
    {"observe", observer_set, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

bool signatures_start(PyObject *module) {
    for (int strict = 0; strict < 2; strict++)
        for (int k = 0; k < PARAMETERS; k++)
            if (!(keywords[strict][k] = PyUnicode_InternFromString(spellings[strict][k])))
                return false;
    return !PyModule_AddFunctions(module, functions);
}
