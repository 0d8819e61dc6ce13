/* Makes collectives.c a module of Python's, whose import runs it. */
#include <Python.h>

int every_collective(const char *prefix);

PyMODINIT_FUNC PyInit_module(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "module"};
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "passed_on", every_collective("imported"));
    return module;
}
