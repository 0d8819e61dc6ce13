#define IMPORTS_NUMPY
#include "python/state/numpy_api.h"

void **numpy_import(void) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    if (_import_array() < 0) {
        PyErr_Print();
        Py_FatalError("acoll can't use NumPy");
    }
    PyErr_Restore(kind, error, traceback);
    return acoll_numpy;
}

bool numpy_find(void) {
    static PyObject *name;
    if (!name)
        name = PyUnicode_InternFromString("numpy");
    PyObject *module = name ? PyDict_GetItem(PyImport_GetModuleDict(), name) : NULL;
    return module && PyModule_Check(module) && numpy_import();
}
