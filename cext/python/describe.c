/* A call's arguments, checked and explained, for Python code that makes the call itself. */
#include "python/describe.h"

#include "python/entry.h"

#define CAPSULE "acollpy.prepared"

static bool read_call(PyObject *args, struct arguments *a, int *rank, int *size) {
    PyObject *packed;
    return state_ready() && PyArg_ParseTuple(args, "Oii", &packed, rank, size) && entry_unpack(NULL, packed, a) &&
           ((*rank >= 0 && *rank < *size) || REFUSE(ValueError, "%d is no rank of %d", *rank, *size));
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

static void release(struct prepared *prepared) {
    arguments_close_after_error(prepared);
    PyMem_Free(prepared);
}

static void destroy(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, CAPSULE)); }

static PyObject *prepare(PyObject *module, PyObject *args) {
    (void)module;
    struct arguments arguments;
    int rank, size;
    if (!read_call(args, &arguments, &rank, &size))
        return NULL;
    struct prepared *prepared = PyMem_Malloc(sizeof *prepared);
    if (!prepared)
        return PyErr_NoMemory();
    enum outcome outcome = arguments_prepare(&arguments, rank, size, prepared);
    PyObject *capsule = outcome == OUTCOME_OK ? PyCapsule_New(prepared, CAPSULE, destroy) : NULL;
    if (!capsule) {
        release(prepared);
        return outcome == OUTCOME_DEVICE ? Py_NewRef(Py_None) : NULL;
    }
    const struct call *call = &prepared->call;
    return Py_BuildValue("Nkknii", capsule, call->input, call->output, prepared->nbytes, prepared->element, call->op);
}

static PyObject *finish(PyObject *module, PyObject *capsule) {
    (void)module;
    struct prepared *prepared = PyCapsule_GetPointer(capsule, CAPSULE);
    return prepared && buffer_finish(&prepared->receive) ? Py_NewRef(Py_None) : NULL;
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
    {"prepare", prepare, METH_VARARGS, "prepare(arguments, rank, size)\n--\n\nMake a call's buffers contiguous."},
    {"finish", finish, METH_O, "finish(holder)\n--\n\nBring the result to the caller's memory."},
    {"from_dlpack", from_dlpack, METH_VARARGS,
     "from_dlpack(capsule, name)\n--\n\nAn array at the address of a DLPack tensor, on whatever device that is."},
    {NULL, NULL, 0, NULL},
};
