/* acollpy._calls: a second module in the shared object that cffi builds, for what has to be faster than cffi. */
#include "python/state.h"

#include "base/reduce.h"
#include "python/allocator.h"
#include "python/binding.h"
#include "python/describe.h"
#include "python/entry.h"
#include "python/patch.h"
#include "python/rows.h"
#include "python/signatures.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._calls",       .m_doc = "The collectives' entry points.",
    .m_size = -1,          .m_methods = signature_functions,
};

static struct PyModuleDef rows_definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._rows",  .m_doc = "Rows by index.",
    .m_size = -1,          .m_methods = row_functions,
};

PyMODINIT_FUNC PyInit__rows(void) { return PyModule_Create(&rows_definition); }

PyMODINIT_FUNC PyInit__calls(void) {
    reduce_start();
    entry_start();
    PyObject *module = signatures_start() ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddFunctions(module, binding_functions) || PyModule_AddFunctions(module, describe_functions) ||
         PyModule_AddFunctions(module, allocator_functions)))
        Py_CLEAR(module);
    if (module && PyModule_AddFunctions(module, patch_functions))
        Py_CLEAR(module);
    return module;
}
