#include "python/reach.h"

#include "base/hot.h"

/* A list with a label for each rank of COMM_WORLD, in a job of several programs. */
static PyObject *programs;
static PyObject *originals;

static long program_of(int world_rank) {
    return programs && world_rank < Py_SIZE(programs) ? PyLong_AsLong(PyList_GetItem(programs, world_rank)) : 0;
}

/* Compiled code can merge with another job unseen, so only the groups can tell. */
HOT int dropin_reaches(mpi_handle handle, int size) {
    int *ranks = PyMem_Malloc((size_t)size * sizeof *ranks);
    if (!ranks)
        return PyErr_NoMemory(), -1;
    int code = mpi_world_ranks(handle, size, ranks), alike = !code;
    for (int k = 0; alike && k < size; k++)
        alike = ranks[k] >= 0 && program_of(ranks[k]) == program_of(ranks[0]);
    PyMem_Free(ranks);
    return code ? (raise_mpi(code), -1) : alike;
}

PyObject *dropin_pass(const char *name, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    PyObject *method = PyMapping_GetItemString(originals, name);
    PyObject *result = method ? call_method(method, self, args, count, names) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *keep(PyObject **place, PyObject *value, PyTypeObject *type) {
    if (!Py_IS_TYPE(value, type))
        return PyErr_Format(PyExc_TypeError, "%R is no %R", value, type);
    PyObject *before = *place;
    *place = Py_NewRef(value);
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

static PyObject *set_programs(PyObject *module, PyObject *labels) {
    (void)module;
    return keep(&programs, labels, &PyList_Type);
}

static PyObject *set_originals(PyObject *module, PyObject *methods) {
    (void)module;
    return keep(&originals, methods, &PyDict_Type);
}

PyMethodDef reach_functions[] = {
    {"set_programs", set_programs, METH_O, NULL},
    {"set_originals", set_originals, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
