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

/* PyImport_GetModuleDict would end the process in one of the last destructors. */
bool numpy_find(void) {
    static PyObject *name, *modules;
    if (!name && (name = PyUnicode_InternFromString("numpy")))
        modules = Py_XNewRef(PySys_GetObject("modules"));
    PyObject *module = modules ? PyDict_GetItem(modules, name) : NULL;
    return module && PyModule_Check(module) && numpy_import();
}
