#include "python/calls/forward.h"

#include "mpi/errors.h"

PyObject *forward_method(enum route route, const struct invocation *call) {
    enum route before = pass_route(route);
    struct error *error = errors_reported();
    error->kind = ERROR_NONE;
    PyObject *result = method_pass(call);
    pass_route(before);
    if (!result && error->kind && PyErr_ExceptionMatches(py.mpi_exception)) {
        PyErr_Clear();
        raise_error(error);
    }
    return result;
}

PyObject *forward_given(enum route route, const struct given *given, bool nonblocking) {
    const struct row *row = &collective_rows[given->collective];
    PyObject *comm = is_mpi_comm(given->comm) ? Py_NewRef(given->comm) : PyObject_GetAttrString(given->comm, "comm");
    PyObject *values[6] = {comm};
    Py_ssize_t count = 1;
    if (row->input != SHAPE_NONE && row->in_place != IN_PLACE_ALWAYS)
        values[count++] = given->sbuf;
    if (row->input != SHAPE_NONE)
        values[count++] = given->rbuf;
    if (row->input == SHAPE_SLICES)
        values[count++] = or_none(given->counts);
    if (row->reduces)
        values[count++] = given->op ? given->op : py.ops[OP_SUM];
    if (row_is_rooted(row) && given->root)
        values[count++] = given->root;
    PyObject *result = comm ? forward_method(route, &(struct invocation){py.methods[nonblocking][given->collective],
                                                                         values, count, NULL})
                            : NULL;
    Py_XDECREF(comm);
    return result;
}

PyObject *forward_to_python(const char *function, const struct given *given, bool nonblocking) {
    return call_back(function, "(ONO)", given->comm, given_pack(given), nonblocking ? Py_True : Py_False);
}

static PyObject *bypass(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    (void)module;
    return count < 2 ? PyErr_Format(PyExc_TypeError, "bypass() takes a method and its communicator")
                     : forward_method(ROUTE_LIBRARY, &(struct invocation){args[0], args + 1, count - 1, names});
}

PyMethodDef forward_functions[] = {{"bypass", FAST_WITH_KEYWORDS(bypass), NULL}, {NULL, NULL, 0, NULL}};
