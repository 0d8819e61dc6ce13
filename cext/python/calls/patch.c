#include "python/calls/patch.h"

/* An extension's type refuses setattr. PyType_Modified drops what the interpreter has cached of the type and of its
 * subclasses, specialised call sites included. */
static PyObject *update_type(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *type, *members;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &type, &PyDict_Type, &members))
        return NULL;
    PyObject *dict = PyObject_GenericGetDict(type, NULL);
    int failed = !dict || PyDict_Update(dict, members);
    Py_XDECREF(dict);
    PyType_Modified((PyTypeObject *)type);
    return failed ? NULL : Py_NewRef(Py_None);
}

PyMethodDef patch_functions[] = {
    {"update_type", update_type, METH_VARARGS,
     "update_type(cls, members)\n--\n\nPut members in an immutable type. The caller keeps the old ones alive."},
    {NULL, NULL, 0, NULL},
};
