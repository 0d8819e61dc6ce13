/* A call's arguments, checked and explained, for Python code that makes the call itself. */
#include "python/describe.h"

#include "python/arguments.h"

static bool read_call(PyObject *args, struct arguments *a, int *rank, int *size) {
    int strict;
    *a = (struct arguments){0};
    if (!state_ready() || !PyArg_ParseTuple(args, "(iOOOOOpO)ii", &a->collective, &a->sbuf, &a->rbuf, &a->op, &a->root,
                                            &a->algorithm, &strict, &a->counts, rank, size))
        return false;
    a->strict = strict;
    a->op = a->op == Py_None ? NULL : a->op;
    return (a->collective >= 0 && a->collective < COLLECTIVES && *rank >= 0 && *rank < *size) ||
           REFUSE(TypeError, "these are not the arguments of a collective");
}

static PyObject *describe_side(const struct buffer *buffer) {
    const struct items *whole = &buffer->whole;
    size_t bytes = buffer_bytes(buffer);
    struct region region;
    if (!buffer->part_count)
        Py_RETURN_NONE;
    if (buffer->strided || buffer->parts != whole)
        return Py_BuildValue("knO", buffer->base, bytes, Py_True);
    if (items_region(whole, &region) && !region.layout.depth)
        return Py_BuildValue("knO", region.start, bytes, Py_None);
    ptrdiff_t offset = (ptrdiff_t)(whole->address - buffer->base);
    return Py_BuildValue("kn(nnO)", whole->address, bytes, whole->count, offset ? offset / whole->type->extent : 0,
                         buffer->given_type);
}

static PyObject *describe(PyObject *module, PyObject *args) {
    (void)module;
    struct arguments arguments;
    struct prepared prepared;
    const struct call *call = &prepared.call;
    int rank, size;
    if (!read_call(args, &arguments, &rank, &size))
        return NULL;
    enum outcome outcome = arguments_check(&arguments, rank, size, &prepared);
    PyObject *result = NULL;
    if (outcome == OUTCOME_OK)
        result = Py_BuildValue("niiinnNN", call->bytes, prepared.element, call->op, call->root, prepared.nbytes,
                               prepared.moved, describe_side(&prepared.send), describe_side(&prepared.receive));
    else if (outcome == OUTCOME_DEVICE)
        PyErr_SetString(PyExc_TypeError, "a buffer is on a device whose memory acoll can't use");
    arguments_close_after_error(&prepared);
    return result;
}

static PyObject *from_dlpack(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule;
    const char *name;
    return PyArg_ParseTuple(args, "Os", &capsule, &name) ? (PyObject *)view_capsule(capsule, name) : NULL;
}

PyMethodDef describe_functions[] = {
    {"describe", describe, METH_VARARGS,
     "describe(arguments, rank, size)\n--\n\nCheck a call, and say where its data lies, without touching that."},
    {"from_dlpack", from_dlpack, METH_VARARGS,
     "from_dlpack(capsule, name)\n--\n\nAn array at the address of a DLPack tensor, on whatever device that is."},
    {NULL, NULL, 0, NULL},
};
