/* A call's arguments, checked and explained, for Python code that makes the call itself. */
#include "python/calls/describe.h"

#include "python/calls/parse.h"

static PyObject *describe_side(const struct buffer *buffer) {
    const struct items *whole = &buffer->whole;
    size_t bytes = 0;
    struct region region;
    if (!buffer->part_count)
        Py_RETURN_NONE;
    for (int k = 0; k < buffer->part_count; k++)
        bytes += items_bytes(&buffer->parts[k]);
    if (buffer->strided || buffer->parts != whole)
        return Py_BuildValue("knO", buffer->base, bytes, Py_True);
    items_region(whole, &region);
    if (!region.layout.depth)
        return Py_BuildValue("knO", region.start, bytes, Py_None);
    ptrdiff_t offset = (ptrdiff_t)(whole->address - buffer->base);
    return Py_BuildValue("kn(nnO)", whole->address, bytes, whole->count, offset ? offset / whole->type->extent : 0,
                         buffer->given_type);
}

static PyObject *describe(PyObject *module, PyObject *args) {
    (void)module;
    struct given given;
    struct buffers buffers;
    struct prepared p;
    PyObject *packed, *result = NULL;
    int rank, size;
    if (!state_ready() || !PyArg_ParseTuple(args, "Oii", &packed, &rank, &size) || !given_unpack(NULL, packed, &given))
        return NULL;
    if (rank < 0 || rank >= size)
        return PyErr_Format(PyExc_ValueError, "%d is no rank of %d", rank, size);
    enum reading reading = parse(&given, rank, size, NULL, &buffers, &p);
    PyObject *sides[] = {Py_None, Py_None};
    if ((reading == READING_OK || reading == READING_LACKS_COUNTS) && (sides[0] = describe_side(&buffers.send)) &&
        (sides[1] = describe_side(&buffers.receive)))
        result = Py_BuildValue("niiinnNN", p.call.bytes, p.question.element, p.call.op, p.call.root, p.question.nbytes,
                               p.moved, sides[!p.has_output && !buffers.send.part_count],
                               sides[p.has_output || buffers.send.part_count]);
    else if (reading == READING_DEVICE)
        result = Py_NewRef(Py_None);
    parse_close(&buffers, &p);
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
