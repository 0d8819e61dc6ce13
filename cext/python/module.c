/* acollpy._calls: a second module in the shared object that cffi builds, for what has to be faster than cffi. */
#include "python/state.h"

#include "base/reduce.h"
#include "python/allocator.h"
#include "python/binding.h"
#include "python/describe.h"
#include "python/entry.h"
#include "python/mpi_requests.h"
#include "python/patch.h"
#include "python/post.h"
#include "python/reach.h"
#include "python/rows.h"
#include "python/signatures.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._calls",   .m_doc = "The collectives' entry points.",
    .m_size = -1,          .m_methods = setup_functions,
};

static struct PyModuleDef rows_definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._rows",  .m_doc = "Rows by index.",
    .m_size = -1,          .m_methods = row_functions,
};

PyMODINIT_FUNC PyInit__rows(void) { return PyModule_Create(&rows_definition); }

PyMODINIT_FUNC PyInit__calls(void) {
    reduce_start();
    entry_start();
    PyMethodDef *lists[] = {allocator_functions, describe_functions, mpi_request_functions, patch_functions,
                            post_functions,      reach_functions,    state_functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(signatures_start(module) && binding_start(module) && requests_start(module)))
        Py_CLEAR(module);
    for (size_t k = 0; module && k < sizeof lists / sizeof *lists; k++)
        if (PyModule_AddFunctions(module, lists[k]))
            Py_CLEAR(module);
    return module;
}
