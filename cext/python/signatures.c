#include "python/signatures.h"

#include "python/entry.h"
#include "python/observer.h"

enum parameter { COMM, SBUF, RBUF, OP, ROOT, ALGORITHM, PARAMETERS };

/* Positional parameters, after the communicator. */
static const struct form {
    int count, required;
    enum parameter order[4];
} two_buffers = {2, 2, {SBUF, RBUF}}, with_op = {3, 2, {SBUF, RBUF, OP}}, with_root = {4, 2, {SBUF, RBUF, OP, ROOT}},
  one_buffer = {2, 1, {RBUF, ROOT}}, no_buffer = {0, 0, {COMM}};

/* acoll's names, then mpi4py's; the last is that of bcast's buffer. */
static const char *const spellings[2][PARAMETERS + 1] = {
    {"comm", "sbuf", "rbuf", "op", "root", "algorithm", "buf"},
    {"", "sendbuf", "recvbuf", "op", "root", "", "buf"},
};
static PyObject *keywords[2][PARAMETERS + 1];

bool signatures_start(void) {
    for (int strict = 0; strict < 2; strict++)
        for (int k = 0; k <= PARAMETERS; k++)
            if (!(keywords[strict][k] = PyUnicode_InternFromString(spellings[strict][k])))
                return false;
    return true;
}

static PyObject *keyword_of(const struct form *shape, bool strict, enum parameter parameter) {
    return keywords[strict][shape == &one_buffer && parameter == RBUF ? PARAMETERS : parameter];
}

static int find_keyword(const struct form *shape, bool strict, PyObject *name) {
    for (int by_text = 0; by_text < 2; by_text++) { /* nearly always, the name is interned too */
        for (int k = 0; k < shape->count + (strict ? 0 : 2); k++) {
            enum parameter parameter = k < shape->count ? shape->order[k] : k == shape->count ? ALGORITHM : COMM;
            PyObject *keyword = keyword_of(shape, strict, parameter);
            if (by_text ? PyUnicode_Compare(keyword, name) == 0 : keyword == name)
                return (int)parameter;
        }
    }
    return -1;
}

static bool read_keywords(const char *function, const struct form *shape, bool strict, PyObject *const *args,
                          PyObject *names, PyObject **values) {
    for (Py_ssize_t k = 0; k < Py_SIZE(names); k++) {
        PyObject *name = PyTuple_GetItem(names, k);
        int parameter = find_keyword(shape, strict, name);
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

/* `self` is the communicator of a method, and NULL for a function. */
static inline PyObject *call(const char *function, int collective, const struct form *shape, PyObject *self,
                             PyObject *const *args, Py_ssize_t count, PyObject *names) {
    PyObject *values[PARAMETERS] = {self ? self : count ? args[0] : NULL};
    Py_ssize_t first = self ? 0 : 1;
    if (count > first + shape->count)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %zd positional arguments (%zd given)", function,
                            first + shape->count, count);
    for (int k = 0; k < shape->count; k++)
        values[shape->order[k]] = first + k < count ? args[first + k] : NULL;
    if (names && !read_keywords(function, shape, self, args + count, names, values))
        return NULL;
    for (int k = -1; k < shape->required; k++) {
        enum parameter parameter = k < 0 ? COMM : shape->order[k];
        if (!values[parameter])
            return PyErr_Format(PyExc_TypeError, "%s() is missing its argument %R", function,
                                keyword_of(shape, self, parameter));
    }
    if (self && values[ROOT] == Py_None)
        return PyErr_Format(PyExc_TypeError, "root must be an integer, not None");
    if (!self && values[OP] == Py_None)
        values[OP] = NULL;
    return entry_call(&(struct arguments){collective, self, values[COMM], values[SBUF], values[RBUF], values[OP],
                                          values[ROOT], values[ALGORITHM], NULL});
}

#define TWO "sbuf, rbuf"
#define MPI_TWO ", sendbuf, recvbuf"

/* The function, the method, the collective, its shape, both lists of parameters, and what it does. */
#define EACH_ENTRY(X)                                                                                                  \
    X(alltoall, Alltoall, ALLTOALL, two_buffers, TWO ", ", MPI_TWO,                                                    \
      "Send block k of sbuf to rank k, and receive block k of rbuf from it.")                                          \
    X(alltoallv, Alltoallv, ALLTOALLV, two_buffers, TWO ", ", MPI_TWO,                                                 \
      "An alltoall with a count and a displacement for each rank.")                                                    \
    X(alltoallw, Alltoallw, ALLTOALLW, two_buffers, TWO ", ", MPI_TWO,                                                 \
      "An alltoall with a count, a displacement in bytes and a datatype for each rank.")                               \
    X(allgather, Allgather, ALLGATHER, two_buffers, TWO ", ", MPI_TWO,                                                 \
      "Put rank k's sbuf in block k of every rank's rbuf.")                                                            \
    X(allgatherv, Allgatherv, ALLGATHERV, two_buffers, TWO ", ", MPI_TWO,                                              \
      "An allgather with a count and a displacement for each rank.")                                                   \
    X(allreduce, Allreduce, ALLREDUCE, with_op, TWO ", op=None, ", MPI_TWO ", op=...",                                 \
      "Combine all ranks' sbuf by op, MPI.SUM by default, into every rank's rbuf.")                                    \
    X(reduce_scatter_block, Reduce_scatter_block, REDUCE_SCATTER_BLOCK, with_op, TWO ", op=None, ",                    \
      MPI_TWO ", op=...", "Combine block k of all ranks' sbuf by op, MPI.SUM by default, into rank k's rbuf.")         \
    X(reduce, Reduce, REDUCE, with_root, TWO ", op=None, root=0, ", MPI_TWO ", op=..., root=0",                        \
      "Combine all ranks' sbuf by op, MPI.SUM by default, into the root's rbuf.")                                      \
    X(bcast, Bcast, BCAST, one_buffer, "buf, root=0, ", ", buf, root=0", "Copy the root's buf to every other rank's.") \
    X(barrier, Barrier, BARRIER, no_buffer, "", "", "Wait until every rank has arrived.")

#define DEFINE(function, method, collective, shape, ...)                                                               \
    static PyObject *function##_function(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) { \
        (void)module;                                                                                                  \
        return call(#function, collective, &shape, NULL, args, count, names);                                          \
    }                                                                                                                  \
    static PyObject *function##_method(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {     \
        return call(#method, collective, &shape, self, args, count, names);                                            \
    }
EACH_ENTRY(DEFINE)

#define FAST(pointer) (PyCFunction)(void (*)(void))(pointer), METH_FASTCALL | METH_KEYWORDS
#define METHOD(function, method, collective, shape, own, theirs, summary)                                              \
    {#method, FAST(function##_method), #method "($self" theirs ")\n--\n\n" summary},
#define FUNCTION(function, method, collective, shape, own, theirs, summary)                                            \
    {#function, FAST(function##_function),                                                                             \
     #function "(comm, " own "*, algorithm=None)\n--\n\n" summary "\n\nBuffers are those of mpi4py's Comm." #method    \
               ". `algorithm` forces one of acoll.algorithms(\"" #function "\")."},

static PyMethodDef methods[] = {EACH_ENTRY(METHOD)};

static PyObject *methods_for(PyObject *module, PyObject *type) {
    (void)module;
    PyObject *found = PyType_Check(type) ? PyDict_New() : PyErr_Format(PyExc_TypeError, "%R is not a class", type);
    for (size_t k = 0; found && k < sizeof methods / sizeof *methods; k++) {
        PyObject *method = PyDescr_NewMethod((PyTypeObject *)type, &methods[k]);
        if (!method || PyDict_SetItemString(found, methods[k].ml_name, method))
            Py_CLEAR(found);
        Py_XDECREF(method);
    }
    return found;
}

static PyObject *replay(PyObject *module, PyObject *args) {
    (void)module;
    struct arguments a;
    int strict;
    if (!PyArg_ParseTuple(args, "O(iOOOOOpO)", &a.comm, &a.collective, &a.sbuf, &a.rbuf, &a.op, &a.root, &a.algorithm,
                          &strict, &a.counts))
        return NULL;
    if (a.collective < 0 || a.collective >= COLLECTIVES || (a.algorithm != Py_None && !PyUnicode_Check(a.algorithm)))
        return PyErr_Format(PyExc_TypeError, "these are not the arguments of a collective");
    a.strict = strict;
    a.algorithm = a.algorithm == Py_None ? NULL : a.algorithm;
    a.op = a.op == Py_None ? NULL : a.op;
    return entry_call(&a);
}

PyMethodDef signature_functions[] = {
    EACH_ENTRY(FUNCTION){
        "methods_for", methods_for, METH_O,
        "methods_for(cls)\n--\n\nThe collectives as methods of a communicator class, with mpi4py's names and meaning."},
    {"replay", replay, METH_VARARGS, "replay(comm, arguments)\n--\n\nMake the call that an Arguments tuple describes."},
    {"observe", observer_set, METH_O, "observe(observer)\n--\n\nReport every call to `observer`, or with None stop."},
    {NULL, NULL, 0, NULL},
};
