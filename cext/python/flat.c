/* acollpy._flat: a call's arguments, checked and made contiguous, for Python code that makes the call itself. */
#include "python/arguments.h"

#define CAPSULE "acollpy.flat"

static void release(struct prepared *prepared) {
    arguments_close(prepared);
    PyMem_Free(prepared);
}

static void destroy(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, CAPSULE)); }

static PyObject *prepare(PyObject *module, PyObject *args) {
    (void)module;
    struct arguments a = {0};
    int rank, size, strict;
    if (!state_ready() ||
        !PyArg_ParseTuple(args, "iiiOOOOp", &rank, &size, &a.collective, &a.sbuf, &a.rbuf, &a.op, &a.root, &strict))
        return NULL;
    a.strict = strict;
    a.op = a.op == Py_None ? NULL : a.op;
    struct prepared *prepared = PyMem_Malloc(sizeof *prepared);
    if (!prepared)
        return PyErr_NoMemory();
    enum outcome outcome = arguments_prepare(&a, rank, size, prepared);
    PyObject *capsule = outcome == OUTCOME_OK ? PyCapsule_New(prepared, CAPSULE, destroy) : NULL;
    if (!capsule) {
        release(prepared);
        return outcome == OUTCOME_DEVICE ? Py_NewRef(Py_None) : NULL;
    }
    const struct call *call = &prepared->call;
    return Py_BuildValue("Nnnnii", capsule, (Py_ssize_t)call->input, (Py_ssize_t)call->output, prepared->nbytes,
                         prepared->element, call->op);
}

static PyObject *finish(PyObject *module, PyObject *capsule) {
    (void)module;
    struct prepared *prepared = PyCapsule_GetPointer(capsule, CAPSULE);
    return prepared && buffer_finish(&prepared->receive) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"prepare", prepare, METH_VARARGS,
     "prepare(rank, size, collective, sbuf, rbuf, op, root, strict)\n--\n\n"
     "What holds the memory, both addresses, the size, the element and the op; None for device buffers."},
    {"finish", finish, METH_O, "finish(holder)\n--\n\nBring the result to the caller's memory."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "acollpy._flat", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__flat(void) { return PyModule_Create(&definition); }
